vim.lsp.config("shaped", {
  cmd = { "shaped", "lsp" },
  filetypes = { "python" },
  root_markers = { "pyproject.toml", ".git" },
})
vim.lsp.enable("shaped")
vim.lsp.inlay_hint.enable()

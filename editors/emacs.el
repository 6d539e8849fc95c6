(with-eval-after-load 'lsp-mode
  (lsp-register-client
   (make-lsp-client :server-id 'shaped
                    :new-connection (lsp-stdio-connection '("shaped" "lsp"))
                    :activation-fn (lsp-activate-on "python")
                    :add-on? t)))
(setq lsp-inlay-hint-enable t)

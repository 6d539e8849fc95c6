const { execFile } = require("node:child_process");
const { extensions } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

// The server runs in the interpreter that the Python extension has selected, or else in the one on the path.
exports.activate = async (context) => {
  const python = await extensions.getExtension("ms-python.python")?.activate();
  const command = python?.environments.getActiveEnvironmentPath().path ?? "python";
  // A project that does not use the library gets no server, and no error about it.
  if (await new Promise((done) => execFile(command, ["-P", "-c", "import shaped.editor"], done))) return;
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "python" }));
  const client = new LanguageClient("shaped", { command, args: ["-P", "-m", "shaped", "lsp"] }, { documentSelector });
  context.subscriptions.push(client);
  await client.start();
};

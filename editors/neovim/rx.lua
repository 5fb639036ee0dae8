-- For Neovim 0.11 or later. Copy this into init.lua, or to ~/.config/nvim/plugin/rx.lua.
vim.lsp.config("rx", {
  cmd = { "rx", "lsp" },
  filetypes = { "python" },
  on_attach = function(_, buffer)
    vim.lsp.inlay_hint.enable(true, { bufnr = buffer })
  end,
})
vim.lsp.enable("rx")

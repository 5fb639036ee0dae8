-- Edits the open file as a user would, and prints what Neovim showed.
local function until_(condition)
  assert(vim.wait(60000, condition, 10), "timed out")
end

local function hints()
  return vim.tbl_map(function(found)
    return found.inlay_hint.label
  end, vim.lsp.inlay_hint.get({ bufnr = 0 }))
end

local seen = {}
until_(function() return #vim.diagnostic.get(0) > 0 end)
local mistake = vim.diagnostic.get(0)[1]
seen.marked = vim.api.nvim_buf_get_text(0, mistake.lnum, mistake.col, mistake.lnum, mistake.end_col, {})

vim.api.nvim_win_set_cursor(0, { mistake.lnum + 1, mistake.col })
vim.lsp.buf.code_action({ context = { only = { "quickfix" } }, apply = true })
until_(function() return #vim.diagnostic.get(0) == 0 and #hints() == 3 end)
seen.hints = hints()

vim.fn.search([["\zsn"]], "w")
vim.lsp.buf.rename("batch")
until_(function() return vim.fn.search("batch", "nw") > 0 end)
vim.cmd.write()
io.stdout:write(vim.json.encode(seen))

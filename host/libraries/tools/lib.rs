//! The tools that an agent has by default.

use tool_ask as _;
use tool_bash as _;
use tool_extend as _;
use tool_files as _;
use tool_image as _;
use tool_lsp as _;
use tool_skill as _;
use tool_subagent as _;
use tool_terminal as _;
use tool_todo as _;
use tool_web as _;

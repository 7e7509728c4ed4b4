//! The interfaces that a person or an editor works through, and undo.

use policy_undo as _;
use ui_acp as _;
use ui_chat as _;
use ui_sdk as _;
use ui_web as _;

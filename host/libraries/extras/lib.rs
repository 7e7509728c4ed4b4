//! What a profile or a command must ask for.

use observe_invariants as _;
use observe_learner as _;
use observe_telemetry as _;
use policy_hooks as _;
use policy_rules as _;
use store_sqlite as _;
use tool_code as _;
use tool_mcp as _;
use ui_batch as _;
use ui_demo as _;
use ui_doctor as _;
use ui_models as _;
use ui_replay as _;
use ui_secret as _;
use ui_session as _;
use world_remote as _;

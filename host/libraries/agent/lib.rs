//! What every agent runs on: the core, the store, the usual policies and the local world.

use core_agents as _;
use core_http as _;
use core_models as _;
use core_prompt as _;
use core_sandboxes as _;
use core_secrets as _;
use core_session as _;
use core_tools as _;
use policy_approval as _;
use policy_budget as _;
use policy_compaction as _;
use policy_retry as _;
use store_jsonl as _;
use ui_common as _;
use ui_control as _;
use ui_headless as _;
use world_local as _;

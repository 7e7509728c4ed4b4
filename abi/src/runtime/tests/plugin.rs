//! The plugin that the tests drive.

use crate::{Bytes, Context, Descriptor, Result, bail, event, service};
use dsh_abi_raw::DshPlugin;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io::Write;
use std::task::Poll;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// `fail` or `panic`.
    start: String,
}

#[derive(Serialize, Deserialize)]
struct Live {}
event!(Live = "live");

/// Gives all but the first byte.
#[derive(Serialize, Deserialize)]
struct Tail(Bytes);
service!(Tail = "tail" -> Bytes);

/// Keeps the bytes in the handler, and gives those that it kept before.
#[derive(Serialize, Deserialize)]
struct Swap(Bytes);
service!(Swap = "swap" -> Bytes);

/// Reads and drops the bytes on another thread.
#[derive(Serialize, Deserialize)]
struct Reverse(Bytes);
service!(Reverse = "reverse" -> Bytes);

/// Never ends. If the bytes say `panic`, dropping the call does.
#[derive(Serialize, Deserialize)]
struct Hold(Bytes);
service!(Hold = "hold" -> ());

#[derive(Serialize, Deserialize)]
struct Panic(Bytes);
service!(Panic = "panic" -> ());

#[derive(Serialize, Deserialize)]
struct Count(u64);
service!(Count = "count" -> (), yields u64);

/// Adds up the items of a `Count` that it asks the host for.
#[derive(Serialize, Deserialize)]
struct Sum(u64);
service!(Sum = "sum" -> u64);

/// Wakes itself this many times.
#[derive(Serialize, Deserialize)]
struct Spin(u64);
service!(Spin = "spin" -> ());

/// Writes a word once a timer has run out.
#[derive(Serialize, Deserialize)]
struct WriteLater(Descriptor);
service!(WriteLater = "write-later" -> ());

impl Drop for Hold {
    fn drop(&mut self) {
        assert_ne!(&*self.0, b"panic");
    }
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let root = ctx.clone();
    ctx.spawn("announce", async move { root.emit(&Live {}) });
    ctx.provide(async |Tail(bytes), _| Ok(bytes.slice(1..bytes.len())));
    let kept = RefCell::new(Bytes::default());
    let root = ctx.clone();
    ctx.provide(async move |Swap(bytes), _| {
        // A handler that holds a context makes a cycle with its instance.
        assert_eq!(root.row(), "tested");
        Ok(kept.replace(bytes))
    });
    ctx.provide(async |Reverse(bytes), call| {
        call.blocking(move || Ok(Bytes::from(bytes.iter().rev().copied().collect::<Vec<_>>())))
            .await
    });
    ctx.provide(async |_held: Hold, _| pending().await);
    ctx.provide(async |Panic(bytes), _| panic!("{}", bytes.text()));
    ctx.provide(async |Count(to), call| {
        for number in 0..to {
            call.send(&number).await?;
        }
        Ok(())
    });
    ctx.provide(async |Sum(to), call| {
        let mut numbers = call.call(&Count(to));
        let mut sum = 0;
        while let Some(number) = numbers.item().await? {
            sum += number;
        }
        Ok(sum)
    });
    ctx.provide(async |Spin(mut left), _| {
        poll_fn(|task| {
            if left == 0 {
                return Poll::Ready(Ok(()));
            }
            left -= 1;
            task.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    });
    ctx.provide(async |WriteLater(sink), call| {
        call.sleep(std::time::Duration::from_millis(7)).await?;
        Ok((&*sink).write_all(b"later")?)
    });
    match &*config.start {
        "fail" => bail!("told to fail"),
        "panic" => panic!("told to panic"),
        _ => Ok(()),
    }
}

crate::plugin!(apply, shared = tested);

pub fn table() -> &'static DshPlugin {
    unsafe extern "C" {
        safe fn dsh_plugin_tested() -> *const DshPlugin;
    }
    // SAFETY: the function gives a static table.
    unsafe { &*dsh_plugin_tested() }
}

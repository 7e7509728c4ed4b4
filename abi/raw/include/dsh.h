/* The dsh-host plugin ABI. Generated from the crate dsh-abi-raw. */

#ifndef DSH_H
#define DSH_H

#include <stddef.h>
#include <stdint.h>

/**
 * Plugins load in every host with the same major version.
 */
#define DSH_ABI_MAJOR 1

/**
 * How many items a call may send before it waits for `DSH_CREDIT`.
 */
#define DSH_WINDOW 16

/**
 * Starts a call. From a plugin: runs the interceptors of `name` and then its provider. `id` is
 * new, `parent` is the call being served or 0, `target` is a pin or 0, and `grant` holds
 * further restrictions, as JSON values with commas between them. To a plugin: `target` is the
 * registration to run, and `grant` is the JSON array of all restrictions. Every call is answered
 * by one `DSH_REPLY` or `DSH_FAIL`.
 */
#define DSH_CALL 1

/**
 * One item of the call `id`.
 */
#define DSH_ITEM 2

/**
 * The result of the call or request `id`.
 */
#define DSH_REPLY 3

/**
 * The failure of the call or request `id`: a JSON object with `code` and `message`.
 */
#define DSH_FAIL 4

/**
 * The caller no longer wants the call, timer, wait or pin `id`. A callee still answers.
 */
#define DSH_CANCEL 5

/**
 * The caller of `id` has consumed `target` more items.
 */
#define DSH_CREDIT 6

/**
 * Like `DSH_CALL`, to the rest of the waterfall that `parent` belongs to.
 */
#define DSH_NEXT 7

/**
 * Notifies the listeners of `name`. There is no answer.
 */
#define DSH_EMIT 8

/**
 * Like `DSH_CALL`, to all listeners of `name` at once. The result is an array of theirs.
 */
#define DSH_PARALLEL 9

/**
 * Like `DSH_CALL`, to each listener of `name` in turn, until one answers other than `null`.
 */
#define DSH_SERIAL 10

/**
 * Looks up the names in the JSON array now, for later calls that give `id` as their `target`.
 */
#define DSH_PIN 11

/**
 * Registers `id` as the provider of `name` in `scope`. `json` describes it to those who list it.
 */
#define DSH_PROVIDE 20

/**
 * Registers `id` as a listener of `name` in `scope`.
 */
#define DSH_LISTEN 21

/**
 * Registers `id` as an interceptor of `name` in `scope`.
 */
#define DSH_INTERCEPT 22

/**
 * Records `id` as an effect called `name`, which the plugin ends on `DSH_UNDO`.
 */
#define DSH_EFFECT 23

/**
 * From a plugin: forgets the registration or effect `id`. To a plugin: the registration `id` will
 * never be called again.
 */
#define DSH_RELEASE 24

/**
 * While starting: the row needs the service `name`.
 */
#define DSH_NEED 25

/**
 * While starting: the row has state, and answers `DSH_SAVE` and `DSH_RESTORE`.
 */
#define DSH_STATEFUL 26

/**
 * Asks for a reply to `id` after `target` milliseconds.
 */
#define DSH_TIMER 30

/**
 * Asks for a reply to `id` when the frame's descriptor is readable, or with
 * `DSH_FLAG_WRITABLE` writable.
 */
#define DSH_READY 31

/**
 * Comes straight back, on the host's thread.
 */
#define DSH_WAKE 32

/**
 * A diagnostic: plain text in `json`, its source in `name`, and in `target` a level from 1
 * (error) to 5 (trace).
 */
#define DSH_LOG 33

/**
 * Request `id`: read `config` and `row` from the JSON, and register. Calls are refused until
 * `DSH_ACTIVATE`.
 */
#define DSH_START 40

/**
 * The row is live, and its tasks may begin.
 */
#define DSH_ACTIVATE 41

/**
 * Request `id`: end the effect `target`.
 */
#define DSH_UNDO 42

/**
 * Request `id`: reply with the row's state, and leave it alone from now on.
 */
#define DSH_SAVE 43

/**
 * Request `id`: take over the state in this frame.
 */
#define DSH_RESTORE 44

/**
 * The reload was given up after `DSH_SAVE`, and the state is this instance's again.
 */
#define DSH_RESUME 45

/**
 * On a registration: its calls use the row's state. They queue during a hand-over, and are not
 * cancelled once they run.
 */
#define DSH_FLAG_STATEFUL 1

/**
 * On a registration: a reload cancels its running calls and makes them again on the successor.
 */
#define DSH_FLAG_REATTACH 2

/**
 * On `DSH_NEED`: restart the row when the service's provider is replaced.
 */
#define DSH_FLAG_HOLD 4

/**
 * On `DSH_READY`: wait until the descriptor is writable.
 */
#define DSH_FLAG_WRITABLE 8

/**
 * On `DSH_PARALLEL`: keep the answers' attachments, in order. Each answer numbers its own from 0,
 * so if there are any, a last blob is a JSON array with `[blobs, descriptors]` for each answer.
 */
#define DSH_FLAG_ATTACHMENTS 16

/**
 * The head of a reference-counted allocation. Both functions may be called on any thread.
 */
typedef struct DshOwner {
  /**
   * Adds a reference.
   */
  void (*retain)(const struct DshOwner *owner);
  /**
   * Drops a reference. The side that allocated frees the memory with the last one.
   */
  void (*release)(const struct DshOwner *owner);
} DshOwner;

/**
 * Immutable bytes, lent for the length of the function call that passes them.
 */
typedef struct DshBytes {
  /**
   * The first byte. May be null if `len` is 0. There is no terminating NUL.
   */
  const uint8_t *data;
  /**
   * The number of bytes.
   */
  size_t len;
  /**
   * Lets the receiver keep the bytes. If it is null, the receiver copies them.
   */
  const struct DshOwner *owner;
} DshBytes;

/**
 * Everything that passes between host and plugin. Unused fields are zero.
 */
typedef struct DshFrame {
  /**
   * What the frame means: one of the `DSH_` kinds.
   */
  uint32_t kind;
  /**
   * `DSH_FLAG_` bits.
   */
  uint32_t flags;
  /**
   * The call, request, registration or effect. Whoever starts it picks an unused id above 0.
   */
  uint64_t id;
  /**
   * The call on whose behalf this one is made.
   */
  uint64_t parent;
  /**
   * A scope. 0 is the parent's scope, or without a parent the row's.
   */
  uint64_t scope;
  /**
   * A second handle or a number, as the kind says.
   */
  uint64_t target;
  /**
   * A service, event or effect name, in UTF-8.
   */
  struct DshBytes name;
  /**
   * The message. Empty means `null`.
   */
  struct DshBytes json;
  /**
   * Restrictions, as JSON.
   */
  struct DshBytes grant;
  /**
   * Raw bytes that the JSON refers to by index.
   */
  const struct DshBytes *blobs;
  /**
   * The length of `blobs`.
   */
  size_t blob_count;
  /**
   * Descriptors that the JSON refers to by index. The receiver duplicates those that it keeps.
   */
  const int32_t *descriptors;
  /**
   * The length of `descriptors`.
   */
  size_t descriptor_count;
} DshFrame;

/**
 * What the host offers. It stays valid until the process ends.
 */
typedef struct DshHost {
  /**
   * The size of this table in bytes.
   */
  size_t size;
  /**
   * Queues a frame from the instance that was opened with `token`. May be called on any thread,
   * at any time, and never calls back into the plugin.
   */
  void (*send)(uint64_t token, const struct DshFrame *frame);
} DshHost;

/**
 * What a plugin offers. A library exports it as `const DshPlugin *dsh_plugin(void)`. One with several
 * plugins exports such a function for each, as `dsh_plugin_NAME`, with `_` for each `-` in the name.
 *
 * The host calls these functions on one thread, never two at once. They must not block or unwind.
 */
typedef struct DshPlugin {
  /**
   * `DSH_ABI_MAJOR`. This field comes first in every version.
   */
  uint32_t abi_major;
  /**
   * The size of this table in bytes.
   */
  size_t size;
  /**
   * `abi_stable`'s description of this table. Null for a plugin that is not written in Rust.
   */
  const void *layout;
  /**
   * The plugin's name, as a C string.
   */
  const char *name;
  /**
   * The plugin's version, as a C string.
   */
  const char *version;
  /**
   * Gives the JSON Schema of the config, and one reference to it if it has an owner.
   */
  struct DshBytes (*schema)(void);
  /**
   * Makes an instance for one row.
   */
  void *(*open)(const struct DshHost *host, uint64_t token);
  /**
   * Gives a frame to an instance.
   */
  void (*deliver)(void *instance, const struct DshFrame *frame);
  /**
   * Frees an instance, which gets no more frames.
   */
  void (*close)(void *instance);
} DshPlugin;

#endif  /* DSH_H */

/* The one symbol that a plugin exports. */
const DshPlugin *dsh_plugin(void);

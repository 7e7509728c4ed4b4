/* The tool `greet`. The host delivers frames, and the plugin answers by sending frames: at once as
 * here, or later from any thread. */
#include "dsh.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const DshHost *host;
    uint64_t token;
} Instance;

static const char ABOUT[] =
    "{\"description\":\"Greet someone by name.\",\"parameters\":{\"type\":\"object\","
    "\"properties\":{\"name\":{\"type\":\"string\",\"description\":\"Who to greet.\"}},"
    "\"required\":[\"name\"]}}";

/* Bytes with no owner are copied by the host before `send` returns. */
static DshBytes text(const char *string) {
    return (DshBytes){.data = (const uint8_t *)string, .len = strlen(string)};
}

static void post(Instance *self, DshFrame frame) { self->host->send(self->token, &frame); }

/* The value of `key` in a JSON object, still as JSON, or nothing. For more, use a JSON library. */
static DshBytes field(DshBytes object, const char *key) {
    const uint8_t *start = NULL;
    int depth = 0, matches = 0;
    for (size_t at = 0; at < object.len; at++) {
        const uint8_t *here = object.data + at;
        if (*here == '"') {
            while (++at < object.len && object.data[at] != '"') at += object.data[at] == '\\';
            size_t length = (size_t)(object.data + at - here - 1);
            matches = length == strlen(key) && !memcmp(here + 1, key, length);
        } else if (depth == 1 && *here == ':' && matches) {
            start = here + 1;
        } else if (depth == 1 && start && (*here == ',' || *here == '}')) {
            return (DshBytes){.data = start, .len = (size_t)(here - start)};
        } else {
            depth += (*here == '{' || *here == '[') - (*here == '}' || *here == ']');
        }
    }
    return (DshBytes){0};
}

static void greet(Instance *self, const DshFrame *call) {
    DshBytes name = field(field(call->json, "arguments"), "name");
    size_t size = name.len + 256;
    char *reply = name.len >= 2 && name.data[0] == '"' ? malloc(size) : NULL;
    if (!reply) {
        const char *error = "{\"code\":\"INVALID_ARGS\",\"message\":\"`name` must be a string\"}";
        post(self, (DshFrame){.kind = DSH_FAIL, .id = call->id, .json = text(error)});
        return;
    }
    /* The name is already escaped for JSON, so it can go between quotes as it is. */
    snprintf(reply, size, "{\"content\":[{\"type\":\"text\",\"text\":\"Hello, %.*s!\"}]}",
             (int)name.len - 2, name.data + 1);
    post(self, (DshFrame){.kind = DSH_REPLY, .id = call->id, .json = text(reply)});
    free(reply);
}

static void deliver(void *instance, const DshFrame *frame) {
    if (frame->kind == DSH_START) {
        post(instance, (DshFrame){.kind = DSH_PROVIDE, .id = 1, .name = text("tool/greet"),
                                  .json = text(ABOUT)});
        post(instance, (DshFrame){.kind = DSH_REPLY, .id = frame->id});
    } else if (frame->kind == DSH_CALL) {
        greet(instance, frame);
    }
}

static void *open_instance(const DshHost *host, uint64_t token) {
    Instance *self = malloc(sizeof *self);
    if (!self) abort();
    *self = (Instance){host, token};
    return self;
}

const DshPlugin *dsh_plugin(void) {
    static const DshPlugin table = {
        .abi_major = DSH_ABI_MAJOR,
        .size = sizeof table,
        .name = "plugin-template",
        .version = "0.1.0",
        .open = open_instance,
        .deliver = deliver,
        .close = free,
    };
    return &table;
}

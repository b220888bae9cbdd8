// The few calls that measuring needs, compiled against the chosen tree's own llama.h, whose structs vary.
#pragma once

#include "../bench/bench.h"

// cffi: begin
typedef struct drive drive;

// Sees each product of a ternary matrix or the head: its first token's input and output, for each expert that is used.
typedef void (*drive_watcher)(const char * name, int expert, const float * x, int64_t cols, const float * y,
                              int64_t rows);

// Null on failure, with the cause in llama.cpp's log. Only a drive opened as `watchable` can be watched. Like a
// server, it has `slots` for sequences, which may have a `shared` context, and keeps what it needs to take `drafts`
// tokens back, if the tree can. The types are ggml's. harness/commits.py calls older builds, so new arguments go last.
drive * drive_open(const char * path, int context, int threads, int watchable, int slots, int drafts, int shared,
                   int key_type, int value_type);
void drive_close(drive * d);
void drive_watch(drive * d, drive_watcher watcher);

int drive_knows(const char * architecture);

int drive_vocabulary(const drive * d);
int drive_tokenize(const drive * d, const char * text, int bytes, int32_t * tokens, int room);
int drive_piece(const drive * d, int32_t token, char * text, int room);

void drive_clear(drive * d);
// Keeps a copy of what the first slot holds, and puts that back in an empty context. The second returns 0 on failure.
void drive_save(drive * d);
int drive_restore(drive * d);
// Decodes in batches as llama-bench does, and returns the last token's logits, or null on failure.
const float * drive_decode(drive * d, int32_t * tokens, int count);
// Decodes one batch, and copies every token's logits. Returns `logits`, or null on failure.
const float * drive_decode_all(drive * d, const int32_t * tokens, int count, float * logits);
// Decodes one batch in which each of `slots` gets `token` plus its number. Returns the last logits, or null on failure.
const float * drive_decode_slots(drive * d, const int32_t * slots, int count, int32_t token);

const char * drive_tally(void);
void drive_reset(int profile);

// bs_repeat for the tree's own dot product of a ggml type. `load->work` holds 4 * cols bytes.
void drive_repeat(int type, const bs_workload * load);
// cffi: end

// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// What the programs hand to user space. The Go types are generated from these.
#pragma once

#include "kernel.h"

enum kind {
	KIND_FORK = 1,
	KIND_EXEC,
	KIND_EXIT,
	KIND_FOUND, // older than the agent, or moved to another cgroup
	KIND_LIBRARY,
	KIND_CONTEXT,
	KIND_MODULE_CHUNK,
	KIND_MODULE_IMAGE,
	KIND_MODULE_FILE,
	KIND_COUNT,
};

// The sensor that a loss is charged to.
enum source {
	SOURCE_PROCESS,
	SOURCE_UVM,
	SOURCE_CUDA,
	SOURCE_EGRESS,
	SOURCE_COUNT,
};

// A process's place in an OCI runtime's tree. It is inherited at fork, and changes at exec.
enum role {
	ROLE_NONE,
	ROLE_RUNTIME,
	ROLE_HOOK,
	ROLE_CONTAINER,
};

struct identity {
	__u64 start; // boot clock; tells apart two users of one PID
	__u64 cgroup;
	__u32 pid;
	__u32 uid;
};

struct header {
	enum kind kind;
	__u32 thread;
	__u64 time; // boot clock
	struct identity who;
};

// KIND_FORK, KIND_EXEC and KIND_FOUND. The four texts follow in the order of their lengths.
// A path is a run of NUL-terminated names, leaf first.
struct process_record {
	struct header header;
	__u64 parent_start;
	__u32 parent_pid;
	enum role role;
	__u16 cgroup_len;
	__u16 executable_len;
	__u16 cwd_len;
	__u16 args_len;
	bool role_is_new;
	bool in_runtime_mounts;
};

struct exit_record {
	struct header header;
	__u32 wait_status;
};

struct context_record {
	struct header header;
	__s32 device;
};

#define CHUNK_SIZE 8192
#define SAMPLE_COUNT 32
#define SAMPLE_SIZE 64

// Part of a module image. Its header equals that of the image_record that follows, but for the kind.
struct chunk_record {
	struct header header;
	__u32 offset;
	__u32 len;
	__u8 data[CHUNK_SIZE + 1]; // room for the NUL that ends a string copy
};

struct image_record {
	struct header header;
	__u64 address;
	__u64 sample_stride; // sample i was taken at i * sample_stride
	__u8 samples[SAMPLE_COUNT][SAMPLE_SIZE];
};

struct module_file_record {
	struct header header;
	__u8 path[1024];
};

enum measure {
	MEASURE_MANAGED_ALLOC,
	MEASURE_EXTERNAL_RANGE,
	MEASURE_MIGRATE_TO_HOST,
	MEASURE_MIGRATE_TO_DEVICE,
	MEASURE_COPY_TO_HOST,
	MEASURE_EGRESS,
	MEASURE_ENTRIES, // bookkeeping: how many entries a cgroup has in this table
};

enum opener {
	OPENER_UNKNOWN,
	OPENER_LOCAL,
	OPENER_PEER,
};

struct total_key {
	struct identity who;
	enum measure measure;
	enum opener opener;
	__u8 peer[16]; // IPv4 as ::ffff:a.b.c.d
	__u16 port;
	__u8 protocol;
	__u8 size_class;  // keeps a few huge allocations from hiding many small ones
	bool stays_local; // it does not leave its network namespace
	__u8 zero[3];	  // keys are hashed, so they have no padding
};

struct total {
	__u64 count;
	__u64 bytes;
	__u64 first;
	__u64 last;
};

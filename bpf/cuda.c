// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Entry probes on libcuda. There is one program for each argument layout.
#include "shared.h"

#include "image.h"

static __always_inline int report_context(__s32 device, bool primary)
{
	struct context_record record;
	__builtin_memset(&record, 0, sizeof(record));
	struct process *process = begin_record(&record.header, KIND_CONTEXT);
	if (!process)
		return 0;
	// The primary context is reference counted: only the first retain creates it.
	if (primary) {
		__u32 bit = 1U << (device & 31);
		if (process->primary_contexts & bit)
			return 0;
		process->primary_contexts |= bit;
	}
	record.device = device;
	send(&calls, SOURCE_CUDA, &record, sizeof(record));
	return 0;
}

SEC("uprobe")
int on_primary_context(struct pt_regs *regs)
{
	return report_context(ARG1(regs), true);
}

SEC("uprobe")
int on_context(struct pt_regs *regs)
{
	return report_context(ARG2(regs), false);
}

SEC("uprobe")
int on_context_v3(struct pt_regs *regs)
{
	return report_context(ARG4(regs), false);
}

SEC("uprobe")
int on_context_v4(struct pt_regs *regs)
{
	return report_context(ARG3(regs), false);
}

SEC("uprobe")
int on_copy_to_host(struct pt_regs *regs)
{
	struct total_key key = {.measure = MEASURE_COPY_TO_HOST};
	if (identify_caller(&key.who))
		add_to_total(SOURCE_CUDA, &key, ARG2(regs));
	return 0;
}

SEC("uprobe")
int on_module_image(struct pt_regs *regs)
{
	struct header header;
	if (begin_record(&header, KIND_MODULE_IMAGE))
		report_image(&header, ARG1(regs));
	return 0;
}

SEC("uprobe")
int on_module_file(struct pt_regs *regs)
{
	struct header header;
	if (!begin_record(&header, KIND_MODULE_FILE))
		return 0;
	struct module_file_record *record;
	__u64 path = ARG1(regs);
	fault_in(path);
	fault_in(path + sizeof(record->path) - 1);
	record = bpf_ringbuf_reserve(&calls, sizeof(*record), 0);
	if (!record) {
		count_loss(SOURCE_CUDA);
		return 0;
	}
	record->header = header;
	bpf_probe_read_user_str(record->path, sizeof(record->path), (void *)path);
	bpf_ringbuf_submit(record, 0);
	return 0;
}

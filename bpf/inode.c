// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Tells the agent which inode backs one of its own mappings. Uprobes bind to that inode, and stat()
// cannot name it: overlayfs shows one image file under another device in every container.
// The programs are never attached; the agent runs them with the address as their argument.
#include "kernel.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

#define MAX_TREE_HEIGHT 40

volatile __u64 inode;

static long take_inode(struct task_struct *task, struct vm_area_struct *vma, void *unused)
{
	inode = (__u64)BPF_CORE_READ(vma, vm_file, f_inode);
	return 0;
}

// Linux 5.17 and later.
SEC("raw_tp")
int by_helper(__u64 *address)
{
	return bpf_find_vma(bpf_get_current_task_btf(), *address, take_inode, NULL, 0) == 0;
}

// Before Linux 6.1.
SEC("raw_tp")
int by_tree(__u64 *address)
{
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();
	struct rb_node *node = BPF_CORE_READ(task, mm, mm_rb.rb_node);
	for (int i = 0; i < MAX_TREE_HEIGHT && node; i++) {
		struct vm_area_struct *vma = CONTAINER_OF(node, struct vm_area_struct, vm_rb);
		__u64 start = BPF_CORE_READ(vma, vm_start);
		if (start == *address) {
			inode = (__u64)BPF_CORE_READ(vma, vm_file, f_inode);
			return true;
		}
		node = *address < start ? BPF_CORE_READ(node, rb_left) : BPF_CORE_READ(node, rb_right);
	}
	return false;
}

// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// mmap and ioctl as they return. One program serves two sensors, since it runs for every syscall.
// The argument registers are still intact at exit, so no entry program is needed.
#include "shared.h"

#define PROT_EXEC 0x4
#define S_IFMT 0170000
#define S_IFCHR 0020000
#define MAX_ERRNO 4095

// uvm_ioctl.h. These layouts are the same in drivers 535 to 595.
#define UVM_INITIALIZE 0x30000001
#define UVM_MIGRATE 51
#define UVM_ALLOC_SEMAPHORE_POOL 68
#define UVM_CREATE_EXTERNAL_RANGE 73
#define MIGRATE_STATUS_OFFSET 72
#define EXTERNAL_RANGE_STATUS_OFFSET 16
#define CPU_UUID_HEAD 0xa27bd4d74e0f5ea6ULL

struct uvm_range {
	__u64 base;
	__u64 length;
};

// The kernel's number for /dev/nvidia-uvm, or 0 while there is no driver.
volatile __u32 uvm_device;
volatile bool report_libraries;

static __always_inline struct file *file_of(__u32 fd)
{
	struct task_struct *task = (struct task_struct *)bpf_get_current_task();
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = NULL;
	if (fd < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + fd);
	return file;
}

static __always_inline bool is_uvm(struct file *file)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	return uvm_device && BPF_CORE_READ(inode, i_rdev) == uvm_device &&
	       (BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFCHR;
}

static __always_inline bool is_named_libcuda(struct file *file)
{
	char name[16] = {};
	bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
	return HAS_PREFIX(name, "libcuda.so");
}

// Asks user space to look for libcuda among the caller's mappings.
static __always_inline void report_library(void)
{
	struct header header;
	if (report_libraries && begin_record(&header, KIND_LIBRARY))
		send(&calls, SOURCE_CUDA, &header, sizeof(header));
}

static __always_inline __u8 size_class(__u64 bytes)
{
	return (bytes > 64 << 10) + (bytes > 1 << 20) + (bytes > 4 << 20) + (bytes > 64 << 20);
}

static __always_inline void on_mmap(struct pt_regs *regs, __u64 address)
{
	// The driver insists that managed memory is mapped at an offset equal to its address.
	bool may_be_managed = ARG5(regs) == address;
	bool executable = ARG2(regs) & PROT_EXEC;
	if (!may_be_managed && !executable)
		return;
	struct total_key key = {.measure = MEASURE_MANAGED_ALLOC};
	struct process *process = identify_caller(&key.who);
	if (!process)
		return;
	struct file *file = file_of(ARG4(regs));
	if (executable && is_named_libcuda(file))
		report_library();
	if (!may_be_managed || !is_uvm(file))
		return;
	if (address == process->semaphore_pool) {
		process->semaphore_pool = 0;
		return;
	}
	__u64 length = ARG1(regs);
	key.size_class = size_class(length);
	add_to_total(SOURCE_UVM, &key, length);
}

// UVM ioctls return 0 even when they fail; the outcome is a status field in the parameters.
static __always_inline bool succeeded(const char *status_field)
{
	__u32 status;
	return !bpf_probe_read_user(&status, sizeof(status), status_field) && status == 0;
}

static __always_inline void on_ioctl(struct pt_regs *regs)
{
	__u32 command = ARG1(regs);
	if (command == UVM_INITIALIZE)
		report_library(); // finds a libcuda that goes by another name
	if (command != UVM_MIGRATE && command != UVM_ALLOC_SEMAPHORE_POOL && command != UVM_CREATE_EXTERNAL_RANGE)
		return;
	struct total_key key = {};
	struct process *process = identify_caller(&key.who);
	const char *params = (const char *)ARG2(regs);
	struct uvm_range range;
	if (!process || !is_uvm(file_of(SYSCALL_ARG0(regs))) || bpf_probe_read_user(&range, sizeof(range), params))
		return;

	if (command == UVM_ALLOC_SEMAPHORE_POOL) {
		process->semaphore_pool = range.base; // its mmap follows, and is no allocation
	} else if (command == UVM_CREATE_EXTERNAL_RANGE && succeeded(params + EXTERNAL_RANGE_STATUS_OFFSET)) {
		key.measure = MEASURE_EXTERNAL_RANGE;
		add_to_total(SOURCE_UVM, &key, range.length);
	} else if (command == UVM_MIGRATE && succeeded(params + MIGRATE_STATUS_OFFSET)) {
		__u64 destination = 0;
		bpf_probe_read_user(&destination, sizeof(destination), params + sizeof(range));
		key.measure = destination == CPU_UUID_HEAD ? MEASURE_MIGRATE_TO_HOST : MEASURE_MIGRATE_TO_DEVICE;
		add_to_total(SOURCE_UVM, &key, range.length);
	}
}

SEC("tp_btf/sys_exit")
int BPF_PROG(on_syscall_exit, struct pt_regs *regs, long result)
{
	int number = SYSCALL_NUMBER(regs);
	if (number == SYS_MMAP && (__u64)result < (__u64)-MAX_ERRNO)
		on_mmap(regs, result);
	else if (number == SYS_IOCTL && result == 0)
		on_ioctl(regs);
	return 0;
}

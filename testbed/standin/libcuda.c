// A libcuda that needs no GPU. It makes the system calls that managed memory takes, on whatever
// device node is at /dev/nvidia-uvm, and otherwise just succeeds.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SUCCESS 0
#define OUT_OF_MEMORY 2
#define NO_DEVICE 100

#define UVM_INITIALIZE 0x30000001
#define UVM_MIGRATE 51
#define UVM_ALLOC_SEMAPHORE_POOL 68
#define UVM_CREATE_EXTERNAL_RANGE 73
#define NV_ERR_INVALID_ADDRESS 0x1e

static int uvm = -1;
__attribute__((visibility("hidden"))) int shut_down;

// These begin as NVIDIA's do, with a 10-byte compare and a branch, so that probes land as they would there.
#if defined(__x86_64__)
#define SUCCEEDS(name)                                                        \
	asm(".text; .globl " #name "; .type " #name ", @function; " #name ":" \
	    "cmpl $0x321cba00, shut_down(%rip); je 1f; xor %eax, %eax; ret;"  \
	    "1: mov $4, %eax; ret; .size " #name ", . - " #name)
#else
#define SUCCEEDS(name) \
	asm(".text; .globl " #name "; .type " #name ", @function; " #name ": mov w0, 0; ret; .size " #name ", 8")
#endif

SUCCEEDS(cuDevicePrimaryCtxRetain);
SUCCEEDS(cuCtxCreate_v2);
SUCCEEDS(cuCtxCreate_v3);
SUCCEEDS(cuCtxCreate_v4);
SUCCEEDS(cuModuleLoad);
SUCCEEDS(cuModuleLoadData);
SUCCEEDS(cuLibraryLoadData);
SUCCEEDS(cuMemcpyDtoH_v2);
SUCCEEDS(cuMemcpyDtoHAsync_v2);

// The node is not NVIDIA's, and would refuse every ioctl. This makes them return 0, as UVM's do.
static int answer_ioctls(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, uvm, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static void *reserve(size_t size)
{
	return mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static int map_uvm(void *address, size_t size)
{
	int flags = MAP_SHARED | MAP_FIXED | MAP_NORESERVE;
	return mmap(address, size, PROT_READ | PROT_WRITE, flags, uvm, (off_t)address) == address ? SUCCESS
												  : OUT_OF_MEMORY;
}

int cuInit(unsigned flags)
{
	uvm = open("/dev/nvidia-uvm", O_RDWR | O_CLOEXEC);
	if (uvm < 0 || answer_ioctls())
		return NO_DEVICE;
	uint64_t params[2] = {0};
	ioctl(uvm, UVM_INITIALIZE, params);

	// Waking a GPU takes the real call some hundreds of milliseconds.
	const char *milliseconds = getenv("STANDIN_INIT_MS");
	usleep(1000 * (milliseconds ? atoi(milliseconds) : 300));

	params[0] = (uint64_t)reserve(4096);
	params[1] = 4096;
	ioctl(uvm, UVM_ALLOC_SEMAPHORE_POOL, params);
	return map_uvm((void *)params[0], params[1]);
}

int cuMemAllocManaged(void **address, size_t size, unsigned flags)
{
	*address = reserve(size);
	return map_uvm(*address, size);
}

int cuMemAlloc_v2(void **address, size_t size)
{
	*address = reserve(size);
	uint64_t params[3] = {(uint64_t)*address, size};
	return ioctl(uvm, UVM_CREATE_EXTERNAL_RANGE, params);
}

// Device -1 is the CPU. A null address fails in the driver's way: by status, not by return value.
int cuMemPrefetchAsync(void *address, size_t size, int device, void *stream)
{
	static const uint8_t cpu[16] = {0xa6, 0x5e, 0x0f, 0x4e, 0xd7, 0xd4, 0x7b, 0xa2,
					0x50, 0x47, 0x41, 0x2c, 0x14, 0x2a, 0x77, 0x73};
	uint64_t params[10] = {(uint64_t)address, size, [9] = address ? 0 : NV_ERR_INVALID_ADDRESS};
	if (device < 0)
		memcpy(&params[2], cpu, sizeof(cpu));
	return ioctl(uvm, UVM_MIGRATE, params);
}

// A GPU program that does what its arguments say, in order. It computes nothing and sends only zeros.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define WRAPPER_MAGIC 0x466243b1

typedef int (*cuda_call)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static char **arg;
static void *libcuda;
static int ignore_results;
static char zeros[1 << 16];

static const char *word(void)
{
	if (!*arg)
		errx(2, "a step lacks an argument");
	return *arg++;
}

static long number(void)
{
	return strtol(word(), NULL, 0);
}

static cuda_call find(const char *name)
{
	cuda_call call = dlsym(libcuda, name);
	if (!call)
		errx(1, "%s", dlerror());
	return call;
}

static void check(int result)
{
	if (result && !ignore_results)
		errx(1, "a CUDA call returned %d", result);
}

static void *out;
#define OUT ((uintptr_t)&out)

static void init(void)
{
	if (!(libcuda = dlopen(word(), RTLD_NOW)))
		errx(1, "%s", dlerror());
	check(find("cuInit")(0, 0, 0, 0, 0));
}

// repeat COUNT FUNCTION A B C D: the arguments after the first, which is where results go.
static void repeat(void)
{
	long count = number();
	cuda_call call = find(word());
	long a = number(), b = number(), c = number(), d = number();
	while (count--)
		check(call(OUT, a, b, c, d));
}

static void prefetch(void)
{
	uintptr_t address = number() ? (uintptr_t)out : 0;
	long size = number();
	check(find("cuMemPrefetchAsync")(address, size, number(), 0, 0));
}

// load HOW PATH
static void load(void)
{
	const char *how = word(), *path = word();
	if (!strcmp(how, "file")) {
		check(find("cuModuleLoad")(OUT, (uintptr_t)path, 0, 0, 0));
		return;
	}
	struct stat info;
	int fd = open(path, O_RDONLY);
	if (fd < 0 || fstat(fd, &info))
		err(1, "%s", path);
	size_t size = info.st_size;
	if (!strcmp(how, "mapped")) { // no page of it is touched before the call
		void *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
		check(find("cuModuleLoadData")(OUT, (uintptr_t)image, 0, 0, 0));
		munmap(image, size);
	} else {
		char *image = calloc(size + 1, 1);
		if (read(fd, image, size) != (ssize_t)size)
			err(1, "%s", path);
		((volatile char *)image)[size] = 0; // calloc may not have touched this page
		struct {
			uint32_t magic, version;
			void *fatbin, *unused;
		} wrapper = {WRAPPER_MAGIC, 1, image, NULL};
		if (!strcmp(how, "wrapped"))
			check(find("cuLibraryLoadData")(OUT, (uintptr_t)&wrapper, 0, 0, 0));
		else
			check(find("cuModuleLoadData")(OUT, (uintptr_t)image, 0, 0, 0));
		if (!strcmp(how, "reused")) // the header stays, as it would for another image of this size
			for (size_t i = size; i-- > size / 2;)
				((volatile char *)image)[i] ^= 0x55;
	}
	close(fd);
}

static struct addrinfo *resolve(int type)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = type}, *found;
	const char *host = word();
	if (getaddrinfo(host, word(), &hints, &found))
		errx(2, "%s is not an address", host);
	return found;
}

static void write_zeros(int fd, long size, long piece)
{
	for (long sent; size > 0; size -= sent)
		if ((sent = write(fd, zeros, size < piece ? size : piece)) < 0)
			err(1, "write");
}

// Returns once the peer has read everything.
static void finish(int fd)
{
	char byte;
	if (shutdown(fd, SHUT_WR) || read(fd, &byte, 1) < 0)
		err(1, "close");
	close(fd);
}

// send HOW ADDRESS PORT BYTES
static void send_bytes(void)
{
	const char *how = word();
	int type = strcmp(how, "udp") ? SOCK_STREAM : SOCK_DGRAM;
	struct addrinfo *peer = resolve(type);
	long size = number();
	int fd = socket(peer->ai_family, type, 0);
	if (connect(fd, peer->ai_addr, peer->ai_addrlen))
		err(1, "connect");
	if (type == SOCK_DGRAM) {
		write_zeros(fd, size, 1000);
		return;
	}
	if (!strcmp(how, "sendfile")) {
		int file = memfd_create("zeros", 0);
		if (ftruncate(file, size))
			err(1, "ftruncate");
		for (off_t offset = 0; offset < size;)
			if (sendfile(fd, file, &offset, size - offset) < 0)
				err(1, "sendfile");
	} else {
		write_zeros(fd, size, sizeof(zeros));
	}
	finish(fd);
}

// scatter ADDRESS FIRST-PORT COUNT: one byte to each of that many UDP ports.
static void scatter(void)
{
	struct addrinfo *peer = resolve(SOCK_DGRAM);
	in_port_t *port = &((struct sockaddr_in *)peer->ai_addr)->sin_port;
	int fd = socket(peer->ai_family, SOCK_DGRAM, 0);
	for (long count = number(); count--; *port = htons(ntohs(*port) + 1))
		if (sendto(fd, zeros, 1, 0, peer->ai_addr, peer->ai_addrlen) < 0)
			err(1, "sendto");
}

// serve ADDRESS PORT CLIENTS BYTES
static void serve(void)
{
	struct addrinfo *local = resolve(SOCK_STREAM);
	int listener = socket(local->ai_family, SOCK_STREAM, 0), client;
	if (bind(listener, local->ai_addr, local->ai_addrlen) || listen(listener, 1))
		err(1, "listen");
	for (long clients = number(), size = number(); clients--; finish(client)) {
		if ((client = accept(listener, NULL, NULL)) < 0)
			err(1, "accept");
		write_zeros(client, size, sizeof(zeros));
	}
}

// The steps after this one run in a child.
static void continue_in_child(void)
{
	int status;
	if (fork() != 0)
		exit(wait(&status) < 0 || status);
}

static void pause_for(void)
{
	usleep(1000 * number());
}

// For NVIDIA's own libcuda, whose calls are entered and then fail when there is no GPU.
static void carry_on(void)
{
	ignore_results = 1;
}

static const struct {
	const char *name;
	void (*run)(void);
} steps[] = {
	{"init", init},		{"repeat", repeat},
	{"prefetch", prefetch}, {"load", load},
	{"send", send_bytes},	{"serve", serve},
	{"scatter", scatter},	{"fork", continue_in_child},
	{"sleep", pause_for},	{"ignore-results", carry_on},
};

int main(int argc, char **argv)
{
	for (arg = argv + 1; *arg;) {
		const char *name = word();
		size_t i = 0, count = sizeof(steps) / sizeof(*steps);
		while (i < count && strcmp(steps[i].name, name))
			i++;
		if (i == count)
			errx(2, "unknown step %s", name);
		steps[i].run();
	}
	return 0;
}

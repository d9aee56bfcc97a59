/* SPDX-License-Identifier: MIT */
/* The module's ioctls without the library. Calls return a negative errno on failure. */
#ifndef SELFTESTS_KMOD_RAW_H
#define SELFTESTS_KMOD_RAW_H

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/shmbell.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <kselftest_harness.h>

/* The harness's TEST() has an unused parameter. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Some cases make a thousand regions, which is slow in a guest on a busy host. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define MIB (1ULL << 20)
#define MS 1000000ULL
#define FOREVER UINT64_MAX
#define RANKS 4
#define BYTES 65536
#define PARAMETERS "/sys/module/shmbell/parameters/"

#define HELD(generation) ((generation) << SHMBELL_HOLDER_SHIFT | SHMBELL_HOLDER_HELD)
#define LEFT(generation) ((generation) << SHMBELL_HOLDER_SHIFT | SHMBELL_HOLDER_LEFT)
#define DIED(generation) ((generation) << SHMBELL_HOLDER_SHIFT | SHMBELL_HOLDER_DIED)

/* Compare integers of any width and sign. Unlike the harness's macros, this is one statement. */
#define SAME(expected, seen)                                                                   \
	do {                                                                                   \
		ASSERT_EQ((long long)(expected), (long long)(seen)) TH_LOG("errno %d", errno); \
	} while (0)
#define OK(result)                                                           \
	do {                                                                 \
		ASSERT_LE(0, (long long)(result)) TH_LOG("errno %d", errno); \
	} while (0)

/* Run the block that follows in a child, which dies with the test. */
#define IN_CHILD(pid) for ((pid) = spawn(); !(pid); (pid) = finish(_metadata))

static int device = -1;

/* Opened once, as root, so that tests can then become other users. */
static void __attribute__((constructor)) open_device(void)
{
	device = open("/dev/shmbell", O_RDWR | O_CLOEXEC);
	if (device < 0 || geteuid())
		ksft_exit_skip("needs root and /dev/shmbell; use tools/vm/run\n");
}

static inline int call(int fd, unsigned long command, void *arg)
{
	int result = ioctl(fd, command, arg);

	return result < 0 ? -errno : result;
}

static inline struct shmbell_ioc_join join_arg(uint32_t rank)
{
	return (struct shmbell_ioc_join){
		.size = sizeof(struct shmbell_ioc_join),
		.name = "test",
		.shape = { .protocol = 7,
			   .ranks = RANKS,
			   .bytes = BYTES,
			   .params = { 1, 2, 3, 4 } },
		.rank = rank,
	};
}

static inline int join_with(struct shmbell_ioc_join *arg)
{
	return call(device, SHMBELL_IOC_JOIN, arg);
}

static inline int join_flags(uint32_t rank, uint32_t flags)
{
	struct shmbell_ioc_join arg = join_arg(rank);

	arg.flags = flags;
	return join_with(&arg);
}

static inline int join(uint32_t rank)
{
	return join_flags(rank, 0);
}

static inline int join_bytes(uint32_t rank, uint64_t bytes)
{
	struct shmbell_ioc_join arg = join_arg(rank);

	arg.shape.bytes = bytes;
	return join_with(&arg);
}

static inline int leave(int fd)
{
	struct shmbell_ioc_leave arg = { .size = sizeof(arg) };

	return call(fd, SHMBELL_IOC_LEAVE, &arg);
}

static inline struct shmbell_ioc_info info(void)
{
	struct shmbell_ioc_info arg = { .size = sizeof(arg) };

	if (call(device, SHMBELL_IOC_INFO, &arg))
		abort();
	return arg;
}

static inline struct shmbell_target target(uint32_t rank, uint32_t bells)
{
	struct shmbell_target to = { .bells = bells };

	to.ranks[rank / 64] = 1ULL << (rank % 64);
	return to;
}

static inline int ring_target(int fd, struct shmbell_target to)
{
	struct shmbell_ioc_ring arg = { .size = sizeof(arg), .target = to };

	return call(fd, SHMBELL_IOC_RING, &arg);
}

static inline int ring(int fd, uint32_t rank, uint32_t bells)
{
	return ring_target(fd, target(rank, bells));
}

static inline struct shmbell_ioc_wait wait_arg(uint32_t bells, uint64_t deadline_ns)
{
	return (struct shmbell_ioc_wait){
		.size = sizeof(struct shmbell_ioc_wait),
		.deadline_ns = deadline_ns,
		.bells = bells,
	};
}

/* Return the bells taken. */
static inline int64_t take(int fd, uint32_t bells, uint64_t deadline_ns)
{
	struct shmbell_ioc_wait arg = wait_arg(bells, deadline_ns);
	int err = call(fd, SHMBELL_IOC_WAIT, &arg);

	return err ? err : (int64_t)arg.rung;
}

static inline int bind_out(int fd, int eventfd, uint32_t bells)
{
	struct shmbell_ioc_eventfd_out arg = { .size = sizeof(arg), .fd = eventfd, .bells = bells };

	return call(fd, SHMBELL_IOC_EVENTFD_OUT, &arg);
}

static inline int bind_in(int fd, int eventfd, struct shmbell_target to)
{
	struct shmbell_ioc_eventfd_in arg = { .size = sizeof(arg), .fd = eventfd, .target = to };

	return call(fd, SHMBELL_IOC_EVENTFD_IN, &arg);
}

static inline int unbind_in(int fd, int eventfd)
{
	struct shmbell_ioc_eventfd_in arg = {
		.size = sizeof(arg),
		.flags = SHMBELL_EVENTFD_UNBIND,
		.fd = eventfd,
	};

	return call(fd, SHMBELL_IOC_EVENTFD_IN, &arg);
}

static inline int pid_of(int fd, uint32_t rank, uint32_t generation)
{
	struct shmbell_ioc_pid arg = { .size = sizeof(arg),
				       .rank = rank,
				       .generation = generation };
	int err = call(fd, SHMBELL_IOC_PID, &arg);

	return err ? err : arg.pid;
}

static inline int change_pool(int fd, uint32_t flags, uint64_t offset, uint64_t bytes)
{
	struct shmbell_ioc_pool arg = { sizeof(arg), flags, offset, bytes };

	return call(fd, SHMBELL_IOC_POOL, &arg);
}

static inline int reserve(int fd, uint64_t offset, uint64_t bytes)
{
	return change_pool(fd, 0, offset, bytes);
}

static inline int release(int fd, uint64_t offset, uint64_t bytes)
{
	return change_pool(fd, SHMBELL_POOL_FREE, offset, bytes);
}

/* With @count copies of @sent, for the rank's first generation. */
static inline struct shmbell_ioc_parcel parcel_arg(uint32_t rank, int sent, uint32_t count)
{
	struct shmbell_ioc_parcel arg = {
		.size = sizeof(arg),
		.rank = rank,
		.generation = 1,
		.count = count,
	};

	for (int i = 0; i < SHMBELL_PARCEL_FDS; i++)
		arg.fds[i] = sent;
	return arg;
}

static inline int send_fds(int fd, uint32_t rank, int sent, uint32_t count)
{
	struct shmbell_ioc_parcel arg = parcel_arg(rank, sent, count);

	return call(fd, SHMBELL_IOC_SEND_PARCEL, &arg);
}

static inline int receive_fds(int fd, uint32_t rank, struct shmbell_ioc_parcel *arg)
{
	*arg = parcel_arg(rank, -1, 0);
	return call(fd, SHMBELL_IOC_RECEIVE_PARCEL, arg);
}

static inline void *must_map(size_t bytes, int protection, int flags, int fd, off_t offset)
{
	void *address = mmap(NULL, bytes, protection, flags, fd, offset);

	if (address == MAP_FAILED) {
		perror("mmap");
		abort();
	}
	return address;
}

static inline const volatile struct shmbell_status_page *map_status(int fd)
{
	return must_map(getpagesize(), PROT_READ, MAP_SHARED, fd, SHMBELL_OFFSET_STATUS);
}

static inline void *map_memory(int fd, size_t bytes)
{
	return must_map(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, SHMBELL_OFFSET_MEMORY);
}

/* Zeroed memory that children share. */
static inline void *map_scratch(void)
{
	return must_map(getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static inline int poll_in(int fd, int timeout_ms)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	return poll(&entry, 1, timeout_ms) < 0 ? -errno : entry.revents;
}

static inline uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static inline pid_t spawn(void)
{
	pid_t pid = fork();

	if (pid < 0)
		abort();
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

static inline pid_t finish(struct __test_metadata *metadata)
{
	_exit(!__test_passed(metadata));
}

/* Return the wait status, which is 0 for a child that passed. */
static inline int reap(pid_t pid)
{
	int status;

	return waitpid(pid, &status, 0) == pid ? status : -errno;
}

static inline int kill_and_reap(pid_t pid)
{
	return kill(pid, SIGKILL) ? -errno : reap(pid);
}

/* The harness times out a test that never gets there. */
#define UNTIL(condition)     \
	while (!(condition)) \
	usleep(1000)

static inline char task_state(pid_t tid)
{
	char text[64], state = '?';
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/stat", tid);
	file = fopen(text, "re");
	if (!file)
		abort();
	if (fgets(text, sizeof(text), file) && strrchr(text, ')'))
		state = strrchr(text, ')')[2];
	fclose(file);
	return state;
}

static inline int write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC), err;

	if (fd < 0)
		return -errno;
	err = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return err;
}

static inline int write_number(const char *path, unsigned long long number)
{
	char text[24];

	snprintf(text, sizeof(text), "%llu", number);
	return write_text(path, text);
}

/* The number after @key at the start of a line, or -1. */
static inline long long read_number(const char *path, const char *key)
{
	FILE *file = fopen(path, "re");
	long long number = -1;
	char line[128];

	if (!file)
		return -1;
	while (number < 0 && fgets(line, sizeof(line), file))
		if (!strncmp(line, key, strlen(key)))
			number = strtoll(line + strlen(key), NULL, 10);
	fclose(file);
	return number;
}

static inline bool kernel_is_before(const char *release)
{
	struct utsname system;

	return !uname(&system) && strverscmp(system.release, release) < 0;
}

/* Act as that user, with one supplementary group, until the next call. */
static inline void become(uid_t uid, gid_t gid, gid_t supplementary)
{
	if (seteuid(0) || setgroups(1, &supplementary) || setegid(gid) || seteuid(uid))
		abort();
}

/* Ranks 0 and 1 of a new region. */
/* clang-format off */
#define PAIR_FIXTURE								\
	FIXTURE(pair) {								\
		int fd[2];							\
		const volatile struct shmbell_status_page *status;		\
	};									\
	FIXTURE_SETUP(pair) {							\
		OK(self->fd[0] = join(0));					\
		OK(self->fd[1] = join(1));					\
		self->status = map_status(self->fd[0]);				\
	}									\
	FIXTURE_TEARDOWN(pair) {						\
		close(self->fd[0]);						\
		close(self->fd[1]);						\
	}
/* clang-format on */

#endif

// SPDX-License-Identifier: MIT
/* Each allocation and each copy from or to the caller fails in turn. Nothing is left of the call. */
#include <shmbell/inspect.h>

#include "calls.h"

#define KNOBS "/sys/kernel/debug/"

static int nth = -1, member = -1, event = -1;

/* Each of these undoes its own success. */
static int closed(int fd)
{
	return fd < 0 ? fd : close(fd);
}

static int create(void)
{
	struct shmbell_ioc_join arg = join_arg(0);

	arg.name[0]++;
	return closed(join_with(&arg));
}

static int enter(void)
{
	return closed(join(1));
}

static int node; /* the device's */

static int enter_device(void)
{
	struct shmbell_ioc_format format = format_arg(0);
	struct shmbell_ioc_join arg = device_join_arg(1);

	return call(node, SHMBELL_IOC_FORMAT, &format) ?:
							 closed(call(node, SHMBELL_IOC_JOIN, &arg));
}

static int map_at(int fd, off_t offset)
{
	volatile char *memory = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, offset);

	if (memory == MAP_FAILED)
		return -errno;
	(void)*memory;
	return munmap((void *)memory, getpagesize());
}

static int map(void)
{
	return map_at(member, SHMBELL_OFFSET_STATUS) ?: map_at(member, SHMBELL_OFFSET_MEMORY);
}

static int ring_and_wait(void)
{
	int64_t result = ring(member, 0, 1) ?: take(member, 1, now_ns() + MS);

	return result < 0 ? (int)result : 0;
}

static int signal_out(void)
{
	return bind_out(member, event, 2) ?: bind_out(member, -1, 2);
}

static int signal_in(void)
{
	int result = bind_in(member, event, target(0, 4));

	while (!result && unbind_in(member, event) == -EFAULT)
		;
	return result;
}

static int export(void)
{
	struct shmbell_ioc_export arg = export_arg(BYTES);
	int fd = call(member, SHMBELL_IOC_EXPORT, &arg), result = fd < 0 ? fd : map_at(fd, 0);

	closed(fd);
	return result;
}

/* The range holds one granule, and then a whole huge page. */
static int pool(void)
{
	const uint64_t offset = 2 * MIB - SHMBELL_POOL_GRANULE;
	struct shmbell_ioc_export arg = { sizeof(arg), SHMBELL_EXPORT_POOLS, offset, BYTES };
	int result = reserve(member, offset, 4 * MIB - offset) ?:
			     closed(call(member, SHMBELL_IOC_EXPORT, &arg));

	while (release(member, 0, 4 * MIB) == -EFAULT)
		;
	return result;
}

/* A parcel that was sent arrives, whatever befalls the first attempt to receive it. */
static int parcel(void)
{
	struct shmbell_ioc_parcel arg;
	int result = send_fds(member, 0, event, 2);

	if (result)
		return result;
	result = receive_fds(member, 0, &arg);
	if (result && receive_fds(member, 0, &arg))
		abort();
	close(arg.fds[0]);
	close(arg.fds[1]);
	return result;
}

static int observe(void)
{
	struct shmbell_ioc_observe arg = observe_arg();

	return closed(call(device, SHMBELL_IOC_OBSERVE, &arg));
}

static int dump(void)
{
	static struct shmbell_region_info region;

	return shmbell_inspect("kernel:test", &region);
}

static int subscribe(void)
{
	struct shmbell_monitor *monitor;
	int result = shmbell_monitor_open(&monitor);

	if (result)
		return result;
	result = enter();
	shmbell_monitor_close(monitor);
	return result;
}

/* Gives the result, and whether the call got as far as the fault. */
static int with_fault(int (*attempt)(void), int number, bool *injected)
{
	char text[16];
	int result;

	if (pwrite(nth, text, snprintf(text, sizeof(text), "%d", number), 0) < 0)
		abort();
	result = attempt();
	/* The read may itself be what fails. */
	*injected = pread(nth, text, sizeof(text), 0) > 0 && text[0] == '0';
	while (pwrite(nth, "0", 1, 0) < 0)
		;
	return result;
}

static int next_descriptor(void)
{
	int fd = dup(device);

	close(fd);
	return fd;
}

FIXTURE(each_fault){};

FIXTURE_VARIANT(each_fault)
{
	int (*attempt)(void);
	bool ours; /* all that can fail is the module's, which has two errors for it */
};

#define ATTEMPT(function, is_ours)                \
	FIXTURE_VARIANT_ADD(each_fault, function) \
	{                                         \
		function, is_ours                 \
	}

ATTEMPT(create, true);
ATTEMPT(enter, true);
ATTEMPT(enter_device, true);
ATTEMPT(map, true);
ATTEMPT(ring_and_wait, true);
ATTEMPT(signal_out, true);
ATTEMPT(signal_in, true);
ATTEMPT(export, true);
ATTEMPT(pool, true);
ATTEMPT(parcel, true);
ATTEMPT(observe, true);
ATTEMPT(dump, false);
ATTEMPT(subscribe, false);

FIXTURE_SETUP(each_fault)
{
	nth = open("/proc/self/fail-nth", O_RDWR);
	if (nth < 0)
		SKIP(return, "needs the debug kernel");
	OK(write_text(KNOBS "failslab/ignore-gfp-wait", "N"));
	OK(write_text(KNOBS "fail_page_alloc/ignore-gfp-wait", "N"));
	OK(write_text(KNOBS "fail_page_alloc/ignore-gfp-highmem", "N"));
	OK(write_text(KNOBS "fail_page_alloc/min-order", "0"));
	OK(write_text(KNOBS "failslab/verbose", "0"));
	OK(write_text(KNOBS "fail_page_alloc/verbose", "0"));
	OK(write_text(KNOBS "fail_usercopy/verbose", "0"));
	OK(node = open_device_node());
	OK(member = join(0));
	OK(event = eventfd(0, EFD_NONBLOCK));
}

FIXTURE_TEARDOWN(each_fault)
{
	close(nth);
}

TEST_F(each_fault, fails_cleanly)
{
	int failures = 0, lowest_free = next_descriptor(), number = 0;
	bool injected = true;

	SAME(0, variant->attempt());
	while (injected) {
		int result = with_fault(variant->attempt, ++number, &injected);

		failures += result != 0;
		if (variant->ours && result && result != -ENOMEM)
			SAME(-EFAULT, result);
		UNTIL(info().used_regions == 1 && info().used_bytes == BYTES);
		SAME(0, variant->attempt());
		SAME(lowest_free, next_descriptor());
	}
	TH_LOG("%d of %d faults failed the call", failures, number - 1);
	ASSERT_LT(0, failures);
	close(member);
	NOTHING_IS_LEFT();
}

TEST_HARNESS_MAIN

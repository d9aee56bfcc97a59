// SPDX-License-Identifier: MIT
/*
 * Linux's side, in an arm64 guest with tree.dts. The guest boots twice on the same RAM: first
 * with --until-power-cut, and then for the cases.
 */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/klog.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include <linux/shmbell_device.h>
#include <shmbell/device.h>

#include "../../lib/support/case.h"
#include "../support/talk.h"

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 150

#define SIZES CONFIG(0, 2, .memory_bytes = 64 * KIB)
#define DRIVERS "/sys/bus/platform/drivers/"
#define SYSLOG_READ_ALL 3

/* This one keeps its content from the first boot until the first case. */
#define DSP "device:dsp"

static struct shmbell_group *join(const char *at)
{
	struct shmbell_group *g;

	OK(shmbell_join(at, SIZES, &g));
	return g;
}

static struct shmbell_group *begin_run(const char *at)
{
	struct shmbell_group *g;

	OK(shmbell_format(at, SIZES, SHMBELL_FORMAT_FORCE));
	g = join(at);
	CHECK_EQ(talk_await(g, 0), 1);
	return g;
}

static void write_to(const char *path, const char *word)
{
	int fd = SYS(open(path, O_WRONLY));

	SYS(write(fd, word, strlen(word)));
	close(fd);
}

static const char *kernel_log(void)
{
	static char log[256 * KIB];

	log[SYS(klogctl(SYSLOG_READ_ALL, log, sizeof(log) - 1))] = '\0';
	return log;
}

/* Leave two answers that were received, and two that were not, in the queue. */
static void until_power_cut(void)
{
	struct shmbell_group *g;

	GIVES(-ENOMEDIUM, shmbell_join(DSP, SIZES, &g));
	g = begin_run(DSP);
	talk_memory(g);
	talk_echo(g, 1, 10);
	OK(put(g, SERVICE_RANK, 2, 10));
	OK(put(g, SERVICE_RANK, 3, 5000));
	OK(put(g, SERVICE_RANK, 4, 10));
	OK(take(g, SERVICE_RANK, 4, 10));
	pattern_fill(shmbell_memory(g, 0, NULL), 64 * KIB, 5);
	OK(shmbell_ring(g, SERVICE_RANK, 1));
	dprintf(STDOUT_FILENO, "ready for the power cut\n");
	pause();
}

TEST(after_a_power_cut_nothing_is_delivered_again)
{
	struct shmbell_group *g = join(DSP);
	struct service_report report = talk_report(g);

	CHECK_EQ(info_of(g, 0).generation, 2);
	CHECK_EQ(talk_await(g, 0), 1);
	CHECK_EQ(report.deaths, 1);
	CHECK_EQ(report.echoes, 4);
	CHECK(pattern_holds(shmbell_memory(g, 0, NULL), 64 * KIB, 5));
	GIVES(-EAGAIN, recv_nothing(g, SERVICE_RANK, 0));
	GIVES(-EAGAIN, wait_nothing(g, 0));
	talk_echo(g, 6, 100000);
}

TEST(trees_that_cannot_work_are_refused_with_the_reason)
{
	static const char *const refusals[][2] = {
		{ "no-memory", "memory-region must name a node in /reserved-memory" },
		{ "unreserved", "memory-region must name a node in /reserved-memory" },
		{ "floats", "memory-region must have one fixed reg" },
		{ "two-ranges", "memory-region must have one fixed reg" },
		{ "in-linear-map", "memory-region must be no-map, and not reusable" },
		{ "cma", "memory-region must be no-map, and not reusable" },
		{ "too-small", "the memory must be whole pages, over 64 KiB" },
		{ "part-of-a-page", "the memory must be whole pages, over 64 KiB" },
		{ "taken", "the memory is in use" },
		{ "incoherent", "the memory must be dma-coherent" },
		{ "no-doorbell", "needs a doorbell register, or mboxes" },
		{ "no-interrupt", "a doorbell register needs an interrupt" },
		{ "odd-register", "the doorbell register must be an aligned word" },
		{ "no-ack", "the interrupt needs an ack register, or an edge trigger" },
		{ "both", "has both registers and mboxes" },
		{ "three-channels", "mboxes must name one or two channels" },
		{ "no-such-channel", "cannot have mailbox 0" },
		{ "unlisted", "this mailbox controller needs shmbell,mailbox-message" },
		{ "own-protocol", "carries only messages of its own protocol" },
		{ "imx-backwards", "the first mailbox cannot send" },
		{ "tegra-one-way", "the last mailbox cannot receive" },
		{ "omap-zero", "cannot send 0" },
		{ "high-station", "station 512 is not below 512" },
		{ "empty-station", "shmbell,station must be one cell" },
		{ "long-label", "label must have 1 to 63 bytes" },
	};
	const char *log = kernel_log();

	for (size_t i = 0; i < ARRAY_SIZE(refusals); i++) {
		const char *node = refusals[i][0], *reason = refusals[i][1];
		const char *line = strstr(log, text("%s: error -", node));

		if (!line || !memmem(line, strcspn(line, "\n"), reason, strlen(reason)))
			FAIL("the log does not say of %s: %s", node, reason);
		CHECK(!strstr(log, text("%s: station", node)));
	}
}

/* Device memory on arm64 would fault on unaligned accesses, and on the DC ZVA of a long memset. */
TEST(the_mapping_takes_unaligned_copies_and_memset)
{
	struct shmbell_group *g = begin_run(DSP);
	char *memory = shmbell_memory(g, 0, NULL), *copy = allocate(64 * KIB);

	for (size_t offset = 0; offset < 17; offset++) {
		size_t bytes = 60000 + offset;

		pattern_fill(copy, bytes, offset);
		memcpy(memory + offset, copy, bytes);
		memmove(memory + offset + 3, memory + offset, bytes);
		CHECK(pattern_holds(memory + offset + 3, bytes, offset));
		memset(memory + offset, 0, bytes);
		memcpy(copy, memory + offset, bytes);
		CHECK(!copy[0] && !memcmp(copy, copy + 1, bytes - 1));
	}
	free(copy);
}

TEST(a_format_must_fit_and_spares_a_device_in_use)
{
	struct shmbell_group *g = begin_run(DSP);
	uint32_t leaves = talk_report(g).leaves;

	shmbell_leave(g);
	GIVES(-EBUSY, shmbell_format(DSP, CONFIG(0, 2), 0));
	GIVES(-ENOSPC, shmbell_format(DSP, CONFIG(0, 3), SHMBELL_FORMAT_FORCE));
	CHECK_EQ(talk_report(join(DSP)).leaves, leaves + 1);
}

/* One for each kind of doorbell. They go by their devices' names, and not by labels. */
FIXTURE(doorbell)
{
	struct shmbell_group *g;
	char at[64];
};

FIXTURE_VARIANT(doorbell)
{
	const char *name;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(doorbell, edge) { "9000000.edge" };
FIXTURE_VARIANT_ADD(doorbell, level) { "9000000.level" };
FIXTURE_VARIANT_ADD(doorbell, mailbox_irq) { "mbox-irq" };
FIXTURE_VARIANT_ADD(doorbell, mailbox_poll) { "mbox-poll" };
FIXTURE_VARIANT_ADD(doorbell, mailbox_ack) { "mbox-ack" };
/* clang-format on */

FIXTURE_SETUP(doorbell)
{
	snprintf(self->at, sizeof(self->at), "device:%s", variant->name);
	self->g = begin_run(self->at);
}

FIXTURE_TEARDOWN(doorbell)
{
	shmbell_leave(self->g);
}

TEST_F(doorbell, carries_messages_bells_and_memory)
{
	talk_messages(self->g);
	talk_bells(self->g);
	talk_memory(self->g);
}

TEST_F(doorbell, the_coprocessor_restarts)
{
	talk_rejoin(self->g);
	talk_reset(self->g);
}

/* The library rings once for each sleep, so this takes the module's own call. */
TEST_F(doorbell, survives_a_burst_of_rings)
{
	struct shmbell_ioc_join arg = {
		.size = sizeof(arg),
		.flags = SHMBELL_JOIN_DEVICE | SHMBELL_JOIN_ATTACH,
		.shape.protocol = 0x53420001,
	};
	struct shmbell_ioc_ring ring = { .size = sizeof(ring),
					 .target.ranks = { 1 << SERVICE_RANK } };
	int node = SYS(open(text("/dev/shmbell-%s", variant->name), O_RDWR)), rank;

	shmbell_leave(self->g);
	snprintf(arg.name, sizeof(arg.name), "%s", variant->name);
	rank = SYS(ioctl(node, SHMBELL_IOC_JOIN, &arg));
	for (int i = 0; i < 1000; i++)
		SYS(ioctl(rank, SHMBELL_IOC_RING, &ring));
	close(rank);
	self->g = join(self->at);
	talk_echo(self->g, 1, 100000);
	CHECK(!strstr(kernel_log(), "MBOX_TX_QUEUE_LEN"));
}

static void check_removed(struct shmbell_group *g, char *memory, const char *at)
{
	GIVES(-ENODEV, recv_nothing(g, SERVICE_RANK, PATIENCE));
	GIVES(-ENODEV, put(g, SERVICE_RANK, 1, 10));
	memset(memory, 0xff, 64 * KIB);
	GIVES(-ENODEV, shmbell_join(at, SIZES, &g));
}

TEST_F(doorbell, can_be_unbound_while_it_is_mapped)
{
	char *memory = shmbell_memory(self->g, 0, NULL);
	uint32_t deaths = talk_report(self->g).deaths;
	struct shmbell_group *g;

	pattern_fill(memory, 64 * KIB, 1);
	write_to(DRIVERS "shmbell_dt/unbind", variant->name);
	check_removed(self->g, memory, self->at);

	write_to(DRIVERS "shmbell_dt/bind", variant->name);
	g = join(self->at);
	CHECK_EQ(talk_report(g).deaths, deaths + 1);
	CHECK(pattern_holds(shmbell_memory(g, 0, NULL), 64 * KIB, 1));
	talk_echo(g, 2, 100000);
	shmbell_leave(g);
}

TEST_F(doorbell, a_format_starts_both_sides_anew)
{
	struct shmbell_group *g;

	talk_rejoin(self->g);
	g = begin_run(self->at);
	GIVES(-ESTALE, recv_nothing(self->g, SERVICE_RANK, PATIENCE));
	talk_echo(g, 2, 10);
	shmbell_leave(g);
}

/* Each echo takes a doorbell. The second time, the framework has had the channel back. */
TEST(a_channel_may_end_messages_its_own_way_and_take_them_by_value)
{
	static const char *const names[] = { "like-omap", "like-tegra" };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(names); i++) {
		const char *name = names[i / 2];
		struct shmbell_group *g = begin_run(text("device:%s", name));

		for (uint64_t tag = 1; tag <= 10; tag++)
			talk_echo(g, tag, 10);
		shmbell_leave(g);
		write_to(DRIVERS "shmbell_dt/unbind", name);
		write_to(DRIVERS "shmbell_dt/bind", name);
	}
	CHECK(!strstr(kernel_log(), "TX ticker"));
}

TEST(the_driver_unloads_under_an_open_node_and_a_rank)
{
	int node = SYS(open("/dev/shmbell-9000000.edge", O_RDWR));
	struct shmbell_ioc_names names = { .size = sizeof(names) };
	struct shmbell_group *g = begin_run(DSP);
	char *memory = shmbell_memory(g, 0, NULL);

	SYS(ioctl(node, SHMBELL_IOC_NAMES, &names));
	CHECK(!strcmp(names.name[SHMBELL_DEVICE_LABEL], "dsp"));
	SYS(syscall(SYS_delete_module, "shmbell_dt", O_NONBLOCK));
	check_removed(g, memory, DSP);
	CHECK(ioctl(node, SHMBELL_IOC_NAMES, &names) && errno == ENODEV);
	SYS(syscall(SYS_finit_module, SYS(open("/.vm/shmbell_dt.ko", O_RDONLY)), "", 0));
	talk_echo(join(DSP), 1, 10);
}

TEST(a_mailbox_controller_takes_its_device_with_it)
{
	const char *at = "device:mbox-irq";
	struct shmbell_group *g = begin_run(at);
	char *memory = shmbell_memory(g, 0, NULL);
	int result;

	write_to(DRIVERS "test_mailbox/unbind", "9000000.mailbox-irq");
	check_removed(g, memory, at);
	write_to(DRIVERS "test_mailbox/bind", "9000000.mailbox-irq");
	/*
	 * The kernel may be probing the device already, from a work queue. Then this write does not
	 * wait, and sysfs shows the driver before its probe has ended, so only a join can tell.
	 */
	write_to("/sys/bus/platform/drivers_probe", "mbox-irq");
	EVENTUALLY((result = shmbell_join(at, SIZES, &g)) != -ENODEV);
	OK(result);
	talk_echo(g, 1, 10);
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--until-power-cut"))
		until_power_cut();
	return test_harness_run(argc, argv);
}

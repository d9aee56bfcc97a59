// SPDX-License-Identifier: MIT
/* The CPU edition of libmf_smem.so, called as a program for Ascend would call the real one. */
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../../tools/ascend/smem/smem.h"
#include "support/frame.h"

#define SIZE (2 * MIB)
#define GIB (1024ULL * MIB)
#define LONG 60 /* seconds that are not meant to pass */

#define TEXT_HAS(part) CHECK(mentions(smem_get_and_clear_last_err_msg(), part))

static char *window;

static void to_log(int level, const char *line)
{
	keep_line(NULL, level, line);
}

static const char *url(void)
{
	return text("tcp://%s", address + strlen(scheme));
}

static int32_t init_at(const char *where, uint32_t rank, uint32_t ranks, uint32_t seconds)
{
	struct smem_config config;

	CHECK_EQ(smem_init(0), 0);
	CHECK_EQ(smem_set_extern_logger(to_log), 0);
	CHECK_EQ(smem_shm_config_init(&config), 0);
	config.init_timeout = 1;
	config.control_timeout = seconds;
	return smem_shm_init(where, ranks, rank, 0, &config);
}

static void *create(uint32_t id, uint32_t rank, uint32_t ranks, uint64_t bytes)
{
	return smem_shm_create(id, ranks, rank, bytes, OP_MTE, 0, (void **)&window);
}

/* Rank 0 goes first, which saves the others a second. All create at once, for a short timeout. */
static void *open_object(int rank, int ranks, uint32_t seconds)
{
	void *handle;

	counter_await(&board->joined, !!rank);
	CHECK_EQ(init_at(url(), rank, ranks, seconds), 0);
	counter_add(&board->joined);
	counter_await(&board->joined, ranks);
	handle = create(0, rank, ranks, SIZE);
	CHECK(handle);
	return handle;
}

static void close_object(void *handle)
{
	CHECK_EQ(smem_shm_destroy(handle, 0), 0);
	smem_shm_uninit(0);
	smem_uninit();
}

static int status_of(void (*body)(void))
{
	pid_t child = SYS(fork());
	int status;

	if (!child) {
		signal(SIGSEGV, SIG_DFL);
		SYS(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
		body();
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	return status;
}

CASE(the_config_has_the_real_layout_and_defaults, 0)
{
	static const uint32_t first[] = { 120, 120, 120, 0xeeeeee01, 0, 0xeeeeeeee };
	uint32_t words[ARRAY_SIZE(first)];

	set("SHMBELL_CPU_SMEM_VERSION", "1.0.0");
	memset(words, 0xee, sizeof(words));
	CHECK_EQ(smem_shm_config_init((void *)words), 0);
	CHECK(!memcmp(words, first, sizeof(words)));
	set("SHMBELL_CPU_SMEM_VERSION", NULL);
	CHECK_EQ(smem_shm_config_init((void *)words), 0);
	CHECK_EQ(words[3], 0x00ffee01);
	CHECK_EQ(smem_shm_query_support_data_operation(), 1);
}

static void *look_from_another_thread(void *unused)
{
	CHECK(!*smem_get_last_err_msg());
	return NULL;
}

CASE(the_last_error_is_a_threads_and_stays_until_cleared, 0)
{
	pthread_t thread;

	CHECK_EQ(smem_set_extern_logger(to_log), 0);
	CHECK(!*smem_get_last_err_msg());
	CHECK_EQ(smem_shm_config_init(NULL), -2000);
	CHECK_EQ(smem_set_log_level(3), 0);
	CHECK_EQ(smem_get_last_err_code(), -2000);
	CHECK_EQ(pthread_create(&thread, NULL, look_from_another_thread, NULL), 0);
	CHECK_EQ(pthread_join(thread, NULL), 0);
	CHECK(mentions(smem_get_last_err_msg(), "NULL"));
	TEXT_HAS("NULL");
	CHECK(!*smem_get_last_err_msg());
}

CASE(the_log_goes_to_stdout_until_a_logger_is_set_for_good, 0)
{
	int capture = SYS(memfd_create("output", 0)), out = SYS(dup(STDOUT_FILENO));

	fflush(stdout);
	SYS(dup2(capture, STDOUT_FILENO));
	CHECK_EQ(smem_set_log_level(5), -1);
	SYS(dup2(out, STDOUT_FILENO));
	CHECK_GE(lseek(capture, 0, SEEK_CUR), 1);
	CHECK_EQ(smem_set_extern_logger(to_log), 0);
	CHECK_EQ(smem_set_extern_logger(NULL), -2000);
	CHECK(logged("<3>"));
	forget_log();
	CHECK_EQ(smem_set_log_level(4), 0);
	CHECK_EQ(smem_set_log_level(-1), -1);
	CHECK(!logged("<3>"));
}

CASE(init_refuses_what_the_real_one_does, 0)
{
	static const char *const bad[] = {
		"",
		"tcp://",
		"127.0.0.1:5000",
		"tcp://127.0.0.1",
		"tcp://127.0.0.1:",
		"tcp://127.0.0.1:1024",
		"tcp://0.0.0.0:5000",
		"tcp://127.0.0.1:65536",
		"tcp://localhost:5000",
		"tcp://::1:5000",
	};
	struct smem_config config = { 1, 1, 1, true, 0, 0 };

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		CHECK_EQ(init_at(bad[i], 0, 1, LONG), -1);
		TEXT_HAS("URL");
	}
	CHECK_EQ(init_at(NULL, 0, 1, LONG), -2000);
	CHECK_EQ(init_at(url(), 0, 1, 0), -2000);
	CHECK_EQ(init_at(url(), 0, 0, LONG), -2000);
	CHECK_EQ(init_at(url(), 2, 2, LONG), -2000);
	CHECK_EQ(init_at(url(), 0, 1025, LONG), -2000);
	CHECK_EQ(smem_shm_init(url(), 1, 0, 0, NULL), -2000);
	CHECK_EQ(smem_shm_init(url(), 1, 0, 0, &config), -2000);
	CHECK_EQ(init_at(url(), 0, 1024, LONG), 0);
	CHECK_EQ(init_at("a repeat changes nothing", 1, 2, LONG), 0);
	smem_shm_uninit(0);
}

static void find_the_port_taken(int unused)
{
	CHECK_EQ(init_at(url(), 0, 1, LONG), -1);
	TEXT_HAS("in use");
}

CASE(the_store_takes_the_port, 0)
{
	CHECK_EQ(init_at(url(), 0, 1, LONG), 0);
	reap(start(find_the_port_taken, 0));
	smem_shm_uninit(0);
	CHECK_EQ(init_at(url(), 0, 1, LONG), 0);
	smem_shm_uninit(0);
}

static void connect_early(int unused)
{
	reach(1);
	CHECK_EQ(init_at(url(), 1, 2, 1), 0);
}

CASE(uninit_lasts_until_the_next_heartbeat, 0)
{
	int64_t began = now();

	set("SHMBELL_CPU_SMEM_HEARTBEAT", "100");
	CHECK_EQ(init_at(url(), 0, 1, LONG), 0);
	smem_shm_uninit(0);
	CHECK_GE(now() - began, 100 * MS);
}

CASE(connecting_ignores_the_timeouts, 0)
{
	pid_t early = start(connect_early, 0);

	await(1);
	nap(1500 * MS);
	CHECK_EQ(init_at(url(), 0, 2, LONG), 0);
	reap(early);
	smem_shm_uninit(0);
}

CASE(create_refuses_what_the_real_one_does, 0)
{
	void *handle;

	CHECK_EQ(smem_set_extern_logger(to_log), 0);
	CHECK(!create(0, 0, 1, SIZE));
	CHECK_EQ(smem_get_last_err_code(), -2008);
	CHECK_EQ(init_at(url(), 0, 1, LONG), 0);
	CHECK(!create(64, 0, 1, SIZE));
	TEXT_HAS("64");
	CHECK(!create(0, 1, 1, SIZE));
	TEXT_HAS("rank 1 of 1");
	CHECK(!create(0, 0, 1, 64 * GIB + SIZE));
	TEXT_HAS("64 GiB");
	CHECK(!create(0, 0, 1, 0));
	TEXT_HAS("2 MiB");
	CHECK(!create(0, 0, 1, SIZE + 4096));
	TEXT_HAS("2 MiB");
	CHECK(!smem_shm_create(0, 1, 0, SIZE, OP_MTE, 0, NULL));
	CHECK(!window);
	handle = create(63, 0, 1, SIZE);
	CHECK(handle);
	CHECK(!create(63, 0, 1, SIZE));
	CHECK_EQ(smem_get_last_err_code(), -2006);
	close_object(handle);
}

static void refuse_handle(void *handle, int32_t code, int32_t destroy_code)
{
	uint32_t operations;
	char byte = 0;

	CHECK_EQ(smem_shm_control_barrier(handle), code);
	CHECK_EQ(smem_shm_control_allgather(handle, &byte, 1, &byte, 1), code);
	CHECK_EQ(smem_shm_set_extra_context(handle, &byte, 1), code);
	CHECK_EQ(smem_shm_topology_can_reach(handle, 0, &operations), code);
	CHECK_EQ(smem_shm_get_global_rank(handle), UINT32_MAX);
	CHECK_EQ(smem_shm_get_global_rank_size(handle), UINT32_MAX);
	CHECK_EQ(smem_shm_get_symmetric_size(handle), 0);
	CHECK_EQ(smem_shm_destroy(handle, 0), destroy_code);
}

CASE(handles_and_sizes_are_checked_with_the_real_codes, 0)
{
	static char big[65537];
	void *handle;

	CHECK_EQ(smem_set_extern_logger(to_log), 0);
	refuse_handle(NULL, -2000, -2000);
	refuse_handle(big, -2008, -2008);
	handle = open_object(0, 1, LONG);
	refuse_handle(big, -2000, -2007);
	CHECK_EQ(smem_shm_control_allgather(handle, big, 0, big, 0), -2000);
	CHECK_EQ(smem_shm_control_allgather(handle, big, 65537, big, 65537), -2000);
	CHECK_EQ(smem_shm_set_extra_context(handle, big, 0), -2000);
	CHECK_EQ(smem_shm_set_extra_context(handle, big, 65537), -2000);
	CHECK_EQ(smem_shm_set_extra_context(handle, big, 65536), 0);
	CHECK_EQ(smem_shm_topology_can_reach(handle, 0, NULL), -2000);
	smem_get_and_clear_last_err_msg();
	CHECK_EQ(smem_shm_control_allgather(handle, big, 4, big, 8), -2000);
	CHECK(!*smem_get_last_err_msg());
	CHECK_EQ(smem_shm_destroy(handle, 0), 0);
	refuse_handle(handle, -2000, -2007);
	smem_shm_uninit(0);
}

static void share_memory(int rank)
{
	static char mine[64 * KIB], all[3][64 * KIB];
	size_t stride = (size_t)board->value[3];
	void *handle;

	set("SHMBELL_CPU_SMEM_VERSION", stride == SIZE ? "1.0.0" : NULL);
	handle = open_object(rank, 3, LONG);
	CHECK_EQ(smem_shm_get_global_rank(handle), rank);
	CHECK_EQ(smem_shm_get_global_rank_size(handle), 3);
	board->value[rank] = (intptr_t)window;
	pattern_fill(window + rank * stride, SIZE, rank);
	pattern_fill(mine, sizeof(mine), rank);
	CHECK_EQ(smem_shm_control_allgather(handle, mine, sizeof(mine), all[0], sizeof(all)), 0);
	for (int other = 0; other < 3; other++) {
		CHECK(pattern_holds(window + other * stride, SIZE, other));
		CHECK(pattern_holds(all[other], sizeof(mine), other));
		CHECK(SANITIZED || board->value[other] == (intptr_t)window);
	}
	CHECK_EQ(smem_shm_control_barrier(handle), 0);
	close_object(handle);
}

CASE(processes_share_one_window_with_either_stride, 0)
{
	for (int later = 0; later < 2; later++) {
		pid_t pids[3];

		board->joined = 0;
		board->value[3] = later ? (int64_t)GIB : (int64_t)SIZE;
		for (int rank = 0; rank < 3; rank++)
			pids[rank] = start(share_memory, rank);
		for (int rank = 0; rank < 3; rank++)
			reap(pids[rank]);
	}
}

static void make_objects_anew(int rank)
{
	void *first = open_object(rank, 2, LONG);

	for (int round = 0; round < 20; round++) {
		void *second = create(1, rank, 2, SIZE);

		CHECK(second);
		CHECK(!window[rank * GIB]);
		window[rank * GIB] = 1;
		CHECK_EQ(smem_shm_destroy(second, 0), 0);
	}
	CHECK_EQ(smem_shm_control_barrier(first), 0);
	close_object(first);
}

CASE(an_id_can_be_used_again_while_a_peer_is_behind, 0)
{
	pid_t peer = start(make_objects_anew, 1);

	make_objects_anew(0);
	reap(peer);
}

static void come_late_then_die(int rank)
{
	void *handle = open_object(rank, 2, LONG);

	await(1);
	CHECK_EQ(smem_shm_control_barrier(handle), 0);
	CHECK_EQ(smem_shm_control_barrier(handle), 0);
	await(2);
	die(NULL);
}

CASE(a_late_or_dead_peer_costs_the_timeout_and_gives_minus_one, 0)
{
	pid_t peer = start(come_late_then_die, 1);
	void *handle = open_object(0, 2, 2);
	int64_t began;

	CHECK_EQ(smem_shm_control_barrier(handle), -1);
	reach(1);
	CHECK_EQ(smem_shm_control_barrier(handle), 0);
	reach(2);
	reap_killed(peer);
	began = now();
	CHECK_EQ(smem_shm_control_barrier(handle), -1);
	CHECK_GE(now() - began, 2 * SECOND);
	close_object(handle);
}

static void pass_a_barrier_and_stay(int rank)
{
	void *handle = open_object(rank, 2, LONG);

	CHECK_EQ(smem_shm_control_barrier(handle), 0);
	reach(1);
	idle(NULL);
}

CASE(the_end_of_the_store_fails_the_others_at_once, 0)
{
	pid_t first = start(pass_a_barrier_and_stay, 0);
	void *handle = open_object(1, 2, LONG);

	CHECK_EQ(smem_shm_control_barrier(handle), 0);
	await(1);
	kill_rank(first);
	CHECK_EQ(smem_shm_control_barrier(handle), -1);
	TEXT_HAS("the store has gone");
	close_object(handle);
}

static void report_the_hang(int level, const char *line)
{
	if (mentions(line, "never returns"))
		reach(2);
}

static void lose_the_race(int rank)
{
	void *handle;

	set("SHMBELL_CPU_SMEM_RACE", "1000");
	handle = open_object(rank, 2, LONG);
	CHECK_EQ(smem_set_extern_logger(report_the_hang), 0);
	smem_shm_control_barrier(handle);
	FAIL("the barrier returned");
}

CASE(a_destroy_straight_after_a_barrier_can_strand_a_peer, 0)
{
	pid_t slow = start(lose_the_race, 1);
	void *handle = open_object(0, 2, LONG);

	CHECK_EQ(smem_shm_control_barrier(handle), 0);
	CHECK_EQ(smem_shm_destroy(handle, 0), 0);
	await(2);
	until_asleep(slow);
	smem_shm_uninit(0);
}

static void create_alone(void)
{
	open_object(0, 1, LONG);
}

static void touch_the_memory(void)
{
	create_alone();
	reach(1);
	window[0] = 1;
}

CASE(it_can_crash_without_an_npu_or_when_the_cpu_touches_the_memory, 0)
{
	CHECK_EQ(status_of(touch_the_memory), 0);
	reach(0);
	set("SHMBELL_CPU_SMEM_PROTECT", "1");
	CHECK_EQ(status_of(touch_the_memory), SIGSEGV);
	CHECK_EQ(board->step, 1);
	set("SHMBELL_CPU_SMEM_NO_NPU", "1");
	CHECK_EQ(status_of(create_alone), SIGSEGV);
}

CASE(symbols_can_go_missing, 0)
{
	set("SHMBELL_CPU_SMEM_MISSING", "smem_shm_destroy,smem_init");
	CHECK(!dlsym(RTLD_DEFAULT, "smem_init") && !dlsym(RTLD_DEFAULT, "smem_shm_destroy"));
	CHECK(dlsym(RTLD_DEFAULT, "smem_shm_init") && dlsym(RTLD_DEFAULT, "smem_get_abi_version"));
	set("SHMBELL_CPU_SMEM_VERSION", "1.0.0");
	CHECK(!dlsym(RTLD_DEFAULT, "smem_get_abi_version"));
	CHECK(!dlsym(RTLD_DEFAULT, "smem_get_last_err_code"));
	CHECK(!dlsym(RTLD_DEFAULT, "smem_shm_get_symmetric_size"));
	CHECK(dlsym(RTLD_DEFAULT, "smem_get_last_err_msg"));
}

CASE(a_switch_with_a_bad_value_fails_the_init, 0)
{
	static const char *const bad[][2] = {
		{ "SHMBELL_CPU_SMEM_FAIL", "smem_shm_create" },
		{ "SHMBELL_CPU_SMEM_FAIL", "create:1" },
		{ "SHMBELL_CPU_SMEM_DELAY", "smem_shm_init:" },
		{ "SHMBELL_CPU_SMEM_RACE", "-1" },
		{ "SHMBELL_CPU_SMEM_VERSION", "2" },
		{ "SHMBELL_CPU_SMEM_PROTECT", "yes" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		set(bad[i][0], bad[i][1]);
		CHECK_EQ(init_at(url(), 0, 1, LONG), -2000);
		TEXT_HAS(bad[i][0]);
		set(bad[i][0], NULL);
	}
}

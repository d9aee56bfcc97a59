// SPDX-License-Identifier: MIT
/* The CPU edition of libhccd.so behaves as the real one is documented to, and obeys its switches. */
#include <dlfcn.h>

#include "support/hccd.h"

static void *comms[2];

static void open_both(const char *more)
{
	for (int rank = 0; rank < 2; rank++)
		comms[rank] = comm_on(table_with(more), rank);
}

static void *isend(int from, int tag, const void *data, int count, int type)
{
	void *request = NULL;

	CHECK_EQ(HcclIsend(data, count, type, !from, tag, comms[from], &request), 0);
	CHECK(request);
	return request;
}

static void *probe(int at, int tag, struct status *status)
{
	void *message = &message;
	int found = -1;

	CHECK_EQ(HcclImprobe(!at, tag, comms[at], &found, &message, status), 0);
	CHECK_EQ(found, !!message);
	return message;
}

static void *irecv(int at, int tag, void *data, int count, int type)
{
	void *message, *request = NULL;
	struct status status;

	EVENTUALLY((message = probe(at, tag, &status)));
	CHECK_EQ(HcclImrecv(data, count, type, &message, &request), 0);
	CHECK(request && message);
	return request;
}

/* -1 while it is under way, else its error. */
static int test(void **request)
{
	struct status status = {};
	int done = -1, index, result = HcclTestSome(1, request, &done, &index, &status);

	CHECK_EQ(result, status.error ? E_IN_STATUS : 0);
	CHECK_EQ(!*request, done && !status.error);
	return done ? status.error : -1;
}

static int finish(void *request)
{
	int error;

	EVENTUALLY((error = test(&request)) >= 0);
	return error;
}

static void send_from_a_process(int unused)
{
	void *data = allocate(LARGE);

	comms[1] = comm_on(table_with(""), 1);
	pattern_fill(data, LARGE, 1);
	CHECK_EQ(finish(isend(1, 7, data, LARGE, INT8)), 0);
	CHECK_EQ(HcclFinalizeComm(comms[1]), 0);
	free(data);
}

CASE(a_message_passes_between_processes, 0)
{
	pid_t peer = start(send_from_a_process, 0);
	void *data = allocate(LARGE);

	comms[0] = comm_on(table_with(""), 0);
	CHECK_EQ(finish(irecv(0, 7, data, LARGE, INT8)), 0);
	CHECK(pattern_holds(data, LARGE, 1));
	reap(peer);
	free(data);
}

CASE(a_send_is_only_a_descriptor_until_the_receiver_fetches_it, 0)
{
	int sent = 1, got = 0;
	void *send, *receive;

	open_both("");
	send = isend(0, 0, &sent, 1, INT32);
	CHECK_EQ(test(&send), -1);
	receive = irecv(1, 0, &got, 1, INT32);
	CHECK_EQ(test(&send), -1);
	sent = 2;
	CHECK_EQ(test(&receive), 0);
	CHECK_EQ(got, 2);
	CHECK_EQ(test(&send), 0);
}

CASE(a_probe_has_no_wildcards_and_dequeues_in_order, 0)
{
	struct status status = {};
	int count, found;
	void *message;

	open_both("");
	isend(0, 5, "abcdefgh", 2, INT32);
	isend(0, -6, NULL, 0, INT8);
	isend(0, 5, "abc", 3, INT8);
	CHECK(!probe(1, 1 << 30, &status));
	CHECK(status.rank == -1 && status.tag == -1 && status.error == -1 && status.count == -1);
	CHECK_EQ(HcclGetCount(&status, INT8, &count), E_PARA);
	CHECK_EQ(HcclImprobe(-1, 5, comms[1], &found, &message, &status), E_PARA);

	CHECK(probe(1, 5, &status));
	CHECK(status.rank == 0 && status.tag == 5 && !status.error);
	CHECK_EQ(HcclGetCount(&status, INT8, &count), 0);
	CHECK_EQ(count, 2);
	CHECK(probe(1, 5, &status) && status.count == 3);
	CHECK(!probe(1, 5, &status));
	CHECK_EQ(finish(irecv(1, -6, NULL, 0, INT8)), 0);
}

CASE(a_receive_writes_all_that_was_sent_whatever_its_count, 0)
{
	char buffer[] = "#########";

	open_both("");
	isend(0, 0, "abcdefgh", 8, INT8);
	CHECK_EQ(finish(irecv(1, 0, buffer, 2, INT8)), 0);
	CHECK(!strcmp(buffer, "abcdefgh#"));
}

CASE(test_some_packs_its_output_and_leaves_the_count_alone, 0)
{
	struct status done[4] = { { .error = 9, .count = 77 }, { .error = 9, .count = 77 } };
	void *requests[4] = {};
	int count = -1, index[4];
	char byte;

	open_both("");
	CHECK_EQ(HcclTestSome(4, requests, &count, index, done), 0);
	CHECK_EQ(count, 0);
	requests[0] = isend(1, 1, "x", 1, INT8);
	requests[3] = isend(1, 2, "y", 1, INT8);
	requests[2] = irecv(0, 2, &byte, 1, INT8);
	CHECK_EQ(HcclTestSome(4, requests, &count, index, done), 0);
	CHECK(count == 2 && index[0] == 2 && index[1] == 3);
	CHECK(requests[0] && !requests[2] && !requests[3]);
	for (int i = 0; i < count; i++)
		CHECK(done[i].rank == 1 && done[i].tag == 2 && !done[i].error &&
		      done[i].count == 77);
}

static void send_and_stay(int unused)
{
	comms[1] = comm_on(table_with(""), 1);
	isend(1, 0, "x", 1, INT8);
	reach(1);
	idle(NULL);
}

/* A death takes a moment to show. Sends that were made before that have arrived. */
static void until_a_send_fails(void *comm, int to, void *witness)
{
	void *request;

	EVENTUALLY((HcclIsend("x", 1, INT8, to, 0, comm, &request), nap(10 * MS),
		    test(&witness) == E_ROCE_TRANSFER));
}

CASE(only_transfers_that_begin_after_a_death_fail, 0)
{
	pid_t peer = start(send_and_stay, 0);
	void *send;
	char byte;

	comms[0] = comm_on(table_with(""), 0);
	await(1);
	send = isend(0, 0, "y", 1, INT8);
	kill_rank(peer);
	CHECK_EQ(finish(irecv(0, 0, &byte, 1, INT8)), E_ROCE_TRANSFER);
	CHECK_EQ(test(&send), -1);
	CHECK_EQ(finish(isend(0, 0, "z", 1, INT8)), E_ROCE_TRANSFER);
	CHECK_EQ(test(&send), -1);
}

CASE(an_error_fails_whichever_request_to_that_ip_is_tested, 0)
{
	void *gone, *send, *doomed, *message, *lost, *receive;
	struct status status;
	char bytes[2];
	int found;

	for (int rank = 0; rank < 2; rank++)
		comms[rank] = comm_on(table_at_one_ip(), rank);
	gone = comm_on(table_at_one_ip(), 2);
	CHECK_EQ(HcclIsend("x", 1, INT8, 0, 0, gone, &doomed), 0);
	CHECK_EQ(HcclFinalizeComm(gone), 0);

	send = isend(0, 0, "y", 1, INT8);
	until_a_send_fails(comms[0], 2, send);
	CHECK_EQ(finish(irecv(1, 0, bytes, 1, INT8)), 0);
	CHECK_EQ(test(&send), 0);

	isend(1, 0, "z", 1, INT8);
	CHECK_EQ(HcclImprobe(2, 0, comms[0], &found, &message, &status), 0);
	CHECK_EQ(HcclImrecv(bytes, 1, INT8, &message, &lost), 0);
	CHECK_EQ(test(&lost), -1);
	receive = irecv(0, 0, bytes + 1, 1, INT8);
	CHECK_EQ(test(&receive), E_ROCE_TRANSFER);
	CHECK_EQ(test(&receive), 0);
	CHECK_EQ(test(&lost), -1);
}

CASE(finalising_takes_unfetched_data_away_and_tcp_mode_changes_nothing, 0)
{
	char byte;

	open_both("\"mode\": \"tcp\",");
	CHECK_EQ(HcclUnregisterMemory(comms[0], &byte), E_PARA);
	isend(0, 0, "x", 1, INT8);
	CHECK_EQ(HcclFinalizeComm(comms[0]), 0);
	CHECK_EQ(finish(irecv(1, 0, &byte, 1, INT8)), E_ROCE_TRANSFER);
}

CASE(a_second_communicator_in_a_process_never_connects, 0)
{
	struct status status;
	void *send;

	set_switch("MANY", NULL);
	open_both("");
	send = isend(0, 0, "x", 1, INT8);
	CHECK(!probe(1, 0, &status));
	CHECK_EQ(test(&send), -1);
}

CASE(unregistered_buffers_can_be_refused, 0)
{
	char buffer[8] = "";
	struct status status;
	void *request, *message;

	set_switch("REGISTERED_ONLY", "1");
	open_both("");
	CHECK_EQ(HcclRegisterMemory(comms[0], buffer, 4), 0);
	CHECK_EQ(HcclIsend(buffer + 1, 4, INT8, 1, 0, comms[0], &request), E_INTERNAL);
	isend(0, 0, buffer + 1, 3, INT8);
	message = probe(1, 0, &status);
	CHECK_EQ(HcclImrecv(buffer + 4, 3, INT8, &message, &request), E_INTERNAL);
}

CASE(bad_arguments_give_their_codes, 0)
{
	const struct attributes normal = {};
	void *handle = NULL;
	struct status status;
	int number;

	open_both("");
	CHECK_EQ(HcclInitComm(NULL, 0, &normal, &handle), E_PTR);
	CHECK_EQ(HcclInitComm(table_with(""), 0, NULL, &handle), E_PTR);
	CHECK_EQ(HcclInitComm(table_with(""), 0, &normal, &handle), E_UNAVAIL);
	CHECK_EQ(HcclIsend(NULL, 1, INT8, 1, 0, comms[0], &handle), E_PTR);
	CHECK_EQ(HcclIsend("x", 1, INT8, 1, 0, NULL, &handle), E_PTR);
	CHECK_EQ(HcclIsend("x", -1, INT8, 1, 0, comms[0], &handle), E_PARA);
	CHECK_EQ(HcclIsend("x", 1, 255, 1, 0, comms[0], &handle), E_PARA);
	CHECK_EQ(HcclIsend("x", 1, INT8, 2, 0, comms[0], &handle), E_PARA);
	CHECK_EQ(HcclImprobe(1, 0, comms[0], NULL, &handle, &status), E_PTR);
	CHECK_EQ(HcclImrecv(&number, 1, INT8, &handle, &handle), E_PTR);
	CHECK_EQ(HcclTestSome(-1, &handle, &number, &number, &status), E_PARA);
	CHECK_EQ(HcclSetGrpIdCallback(NULL), E_PARA);
	CHECK_EQ(HcclFinalizeComm(NULL), 0);
	CHECK(!handle);
}

CASE(memory_is_unregistered_by_its_base, 0)
{
	char buffer[8] = "";

	open_both("");
	CHECK_EQ(HcclRegisterMemory(comms[0], NULL, 8), E_PTR);
	CHECK_EQ(HcclRegisterMemory(comms[0], buffer, 8), 0);
	CHECK_EQ(HcclUnregisterMemory(comms[0], buffer + 1), E_PARA);
	CHECK_EQ(HcclUnregisterMemory(comms[1], buffer), E_PARA);
	CHECK_EQ(HcclUnregisterMemory(comms[0], buffer), 0);
	CHECK_EQ(HcclUnregisterMemory(comms[0], buffer), E_PARA);
}

/* The case's table, with the first @old in it replaced. */
static int init_changed(const char *old, const char *new)
{
	const char *table = table_with(""), *at = strstr(table, old);
	char changed[1024];
	void *comm = NULL;
	int result;

	CHECK(at);
	snprintf(changed, sizeof(changed), "%.*s%s%s", (int)(at - table), table, new,
		 at + strlen(old));
	result = HcclInitComm(changed, 1, &(struct attributes){}, &comm);
	CHECK_EQ(HcclFinalizeComm(comm), 0);
	return result;
}

CASE(every_fault_in_a_rank_table_gives_4, 0)
{
	static const char *const faults[][2] = {
		{ "{", "\xef\xbb\xbf{" },
		{ "\"1.1\"", "\"1.0\"" },
		{ "\"1.1\"", "1.1" },
		{ "completed", "initializing" },
		{ "collective_id", "id" },
		{ "\"status", "\"mode\": \"udp\", \"status" },
		{ "node_list", "nodes" },
		{ "127.0.0.2", "localhost" },
		{ "127.0.0.2", "127.0.0.1" },
		{ "127.0.0.2", "::1" },
		{ "{\"rank_id\":\"0\"}", "" },
		{ "\"0\"}", "0}" },
		{ "\"0\"}", "\"1\"}" },
		{ "\"0\"}", "\"2\"}" },
		{ "\"0\"}", "\"0\", \"port\": \"65536\"}" },
		{ "\"0\"}", "\"0\", \"rank_ip\": \"127.0.0.2\"}" },
	};
	int capture = SYS(memfd_create("log", 0)), err = SYS(dup(STDERR_FILENO));

	CHECK_EQ(init_changed("\"0\"}", "\"0\", \"rank_ip\": \"127.0.0.2\", \"port\": \"9\"}"), 0);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		off_t logged = lseek(capture, 0, SEEK_CUR);
		int result;

		SYS(dup2(capture, STDERR_FILENO));
		result = init_changed(faults[i][0], faults[i][1]);
		SYS(dup2(err, STDERR_FILENO));
		if (result != E_INTERNAL || lseek(capture, 0, SEEK_CUR) == logged)
			FAIL("fault %zu gave %d, or no reason", i, result);
	}
}

CASE(tables_that_differ_in_a_byte_fail_probes_and_tests, 0)
{
	struct status status;
	void *message;
	int found;

	comms[0] = comm_on(table_with(""), 0);
	comms[1] = comm_on(table_with(" "), 1);
	CHECK_EQ(finish(isend(0, 0, "x", 1, INT8)), E_ROCE_TRANSFER);
	CHECK_EQ(HcclImprobe(0, 0, comms[1], &found, &message, &status), E_INTERNAL);
}

CASE(flow_control_gives_20_and_makes_no_request, 0)
{
	void *first, *request = NULL;
	char byte;

	set_switch("WINDOW", "2");
	open_both("");
	first = isend(0, 0, "a", 1, INT8);
	isend(0, 0, "b", 1, INT8);
	CHECK_EQ(HcclIsend("c", 1, INT8, 1, 0, comms[0], &request), E_AGAIN);
	CHECK(!request);
	isend(0, 1, "another channel", 1, INT8);
	CHECK_EQ(finish(irecv(1, 0, &byte, 1, INT8)), 0);
	CHECK_EQ(finish(first), 0);
	isend(0, 0, "c", 1, INT8);
}

CASE(every_nth_send_can_be_refused, 0)
{
	void *request;

	set_switch("AGAIN", "3");
	open_both("");
	for (int i = 1; i <= 9; i++)
		CHECK_EQ(HcclIsend("x", 1, INT8, 1, 0, comms[0], &request), i % 3 ? 0 : E_AGAIN);
}

CASE(a_delayed_transfer_moves_only_by_being_tested, 0)
{
	struct status status;
	void *send, *receive;
	char byte = 0;

	set_switch("DELAY", "2");
	open_both("");
	send = isend(0, 0, "x", 1, INT8);
	for (int i = 0; i < 2; i++) {
		CHECK(!probe(1, 0, &status));
		CHECK_EQ(test(&send), -1);
	}
	receive = irecv(1, 0, &byte, 1, INT8);
	CHECK(test(&receive) == -1 && test(&receive) == -1 && !byte);
	CHECK(!test(&receive) && !test(&send) && byte == 'x');
}

static void second_transfer_fails(const char *name, bool reaches_the_receiver)
{
	char bytes[2];
	void *send;

	set_switch(name, "2");
	open_both("");
	for (int count = 1; count <= 2; count++) {
		send = isend(0, 0, "ab", count, INT8);
		CHECK_EQ(finish(irecv(1, 0, bytes, count, INT8)), 0);
		CHECK_EQ(finish(send), 0);
	}
	send = isend(0, 0, "cd", 2, INT8);
	CHECK_EQ(finish(reaches_the_receiver ? irecv(1, 0, bytes, 2, INT8) : send),
		 E_ROCE_TRANSFER);
	CHECK_EQ(finish(isend(1, 0, "e", 1, INT8)), E_ROCE_TRANSFER);
}

CASE(the_nth_send_can_break_its_connection, 0)
{
	second_transfer_fails("FAIL_SEND", false);
}

CASE(and_so_can_the_nth_receive, 0)
{
	second_transfer_fails("FAIL_RECEIVE", true);
}

CASE(named_symbols_go_missing, 0)
{
	void *library = dlopen("libhccd.so", RTLD_NOW | RTLD_NOLOAD);

	CHECK(library && dlsym(library, "HcclIsend"));
	set_switch("MISSING", "HcclIsend,HcclIm,HcclGetCount");
	CHECK(!dlsym(library, "HcclIsend") && !dlsym(library, "HcclGetCount"));
	CHECK(dlsym(library, "HcclImrecv") && dlsym(library, "HcclImprobe"));
	CHECK(!dlsym(library, "init_comm"));
}

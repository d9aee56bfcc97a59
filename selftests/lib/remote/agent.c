// SPDX-License-Identifier: MIT
/*
 * agent CONTROL N [ADDRESS]
 *
 * Serves place N of the group CONTROL until that group's server stops; see protocol.h. ADDRESS is
 * what the case's group is called here, if that differs.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/case.h"
#include "../support/proc.h"
#include "../support/traffic.h"
#include "protocol.h"

#define MAX_SHADOWS 64
#define WORKERS 4

/* Which thread here is in a call for which of the case's. The agent and its shadows share it. */
static struct call {
	_Atomic pid_t theirs, ours;
} * calls;

static struct {
	pid_t theirs, ours;
} shadows[MAX_SHADOWS];

static const char *control_address, *local_address;
static struct shmbell_group *control;
static shmbell_peer client;

static void join_control(int rank)
{
	OK(shmbell_join(control_address,
			CONFIG(rank, 0, .flags = SHMBELL_ATTACH, .timeout_ns = PATIENCE),
			&control));
}

static int join(const struct join_input *input, struct answer *answer)
{
	struct shmbell_group *g;
	int result = shmbell_join(local_address ?: input->address, &input->config, &g);

	if (result)
		return result;
	answer->value = (uintptr_t)g;
	answer->rank = shmbell_rank(g);
	answer->ranks = shmbell_ranks(g);
	return 0;
}

static int copy_memory(struct shmbell_group *g, const struct order *order, const void *input,
		       void *output, struct answer *answer)
{
	size_t bytes;
	char *area = shmbell_memory(g, (int)order->target, &bytes);

	answer->value = bytes;
	answer->output_bytes = order->output_capacity;
	if (order->input_bytes)
		memcpy(area + order->value, input, order->input_bytes);
	if (order->output_capacity)
		memcpy(output, area, order->output_capacity);
	return 0;
}

static int call(const struct order *order, const void *input, void *output, struct answer *answer)
{
	struct shmbell_group *g = (void *)(uintptr_t)order->group; /* NOLINT */
	int result;

	switch (order->operation) {
	case CALL_JOIN:
		return join(input, answer);
	case CALL_LEAVE:
		shmbell_leave(g);
		return 0;
	case CALL_FEATURES:
		return shmbell_features(g, &answer->value);
	case CALL_PEER_INFO:
		return shmbell_peer_inspect(g, order->target, &answer->info);
	case CALL_RING:
		return shmbell_ring(g, order->target, order->value);
	case CALL_WAIT:
		return shmbell_wait(g, order->value, &answer->rung, order->timeout);
	case CALL_SEND:
		return shmbell_send(g, order->target, order->value, input, order->input_bytes,
				    order->timeout);
	case CALL_RECV:
		result = shmbell_recv(g, order->target, order->value, output,
				      order->output_capacity, &answer->status, order->timeout);
		answer->output_bytes = result ? 0 : answer->status.bytes;
		return result;
	case CALL_BARRIER:
		return shmbell_barrier(g, order->timeout);
	case CALL_ALLGATHER:
		result = shmbell_allgather(g, input, order->input_bytes, output, order->timeout);
		answer->output_bytes = result ? 0 : order->output_capacity;
		return result;
	case CALL_REGROUP:
		return shmbell_regroup(g, order->timeout);
	case CALL_PROGRESS:
		return shmbell_progress(g);
	case READ_MEMORY:
	case WRITE_MEMORY:
		return copy_memory(g, order, input, output, answer);
	}
	FAIL("a shadow got the order %u", order->operation);
}

/* Once its process has gone, a shadow ends as abruptly. */
static void exchanged(int result)
{
	if (result == -ECONNRESET || result == -EPIPE || result == -ESTALE)
		raise(SIGKILL);
	OK(result);
}

static struct call *note_call(pid_t theirs)
{
	for (struct call *each = calls; each < calls + MAX_CALLS; each++) {
		if (atomic_compare_exchange_strong(&each->ours, &(pid_t){ 0 }, gettid())) {
			each->theirs = theirs;
			return each;
		}
	}
	FAIL("too many calls are under way");
}

/* A resumed allgather must be given the buffers that it began with, so they are kept. */
static void *buffer_for(const struct order *order, bool is_output, size_t bytes)
{
	static struct kept {
		uint64_t group;
		void *data[2];
		size_t bytes[2];
	} kept[MAX_CALLS];
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards kept */
	struct kept *own = kept;
	void *data;

	if (order->operation != CALL_ALLGATHER)
		return allocate(bytes);
	pthread_mutex_lock(&lock);
	while (own->group && own->group != order->group)
		CHECK(++own < kept + MAX_CALLS);
	own->group = order->group;
	if (!own->data[is_output] || own->bytes[is_output] < bytes) {
		own->data[is_output] = allocate(bytes);
		own->bytes[is_output] = bytes;
	}
	data = own->data[is_output];
	pthread_mutex_unlock(&lock);
	return data;
}

static void obey(const struct order *order)
{
	void *input = buffer_for(order, false, order->input_bytes);
	void *output = buffer_for(order, true, order->output_capacity);
	struct answer answer = {};
	struct call *noted;

	if (order->input_bytes)
		exchanged(shmbell_recv(control, client, order->thread, input, order->input_bytes,
				       NULL, SHMBELL_FOREVER));
	memset(&answer.status, 0xff, sizeof(answer.status));
	memset(&answer.info, 0xff, sizeof(answer.info));
	noted = note_call((pid_t)order->thread);
	answer.result = call(order, input, output, &answer);
	noted->theirs = 0;
	noted->ours = 0;
	if (answer.result < 0)
		snprintf(answer.error, sizeof(answer.error), "%s", shmbell_last_error());
	exchanged(shmbell_send(control, client, order->thread, &answer, sizeof(answer),
			       SHMBELL_FOREVER));
	if (answer.output_bytes)
		exchanged(shmbell_send(control, client, order->thread, output, answer.output_bytes,
				       SHMBELL_FOREVER));
	if (order->operation != CALL_ALLGATHER) {
		free(input);
		free(output);
	}
}

static _Noreturn void *work(void *unused)
{
	struct order order;

	for (;;) {
		exchanged(shmbell_recv(control, client, ORDER, &order, sizeof(order), NULL,
				       SHMBELL_FOREVER));
		obey(&order);
	}
}

static _Noreturn void be_shadow(const struct order *order)
{
	const struct answer hello = {};
	pthread_t thread;

	SYS(prctl(PR_SET_PDEATHSIG, SIGKILL));
	join_control(SHMBELL_ANY_RANK);
	exchanged(shmbell_send(control, client, order->thread, &hello, sizeof(hello), PATIENCE));
	for (int i = 1; i < WORKERS; i++)
		CHECK_EQ(pthread_create(&thread, NULL, work, NULL), 0);
	work(NULL);
}

static void start_shadow(const struct order *order)
{
	int i = 0;

	while (shadows[i].ours)
		CHECK(++i < MAX_SHADOWS);
	shadows[i].theirs = (pid_t)order->target;
	shadows[i].ours = SYS(fork());
	if (!shadows[i].ours)
		be_shadow(order);
}

static void signal_shadows(pid_t theirs, int number)
{
	int status;

	for (int i = 0; i < MAX_SHADOWS; i++) {
		if (!shadows[i].ours || (theirs && shadows[i].theirs != theirs))
			continue;
		SYS(kill(shadows[i].ours, number));
		if (number == SIGCONT)
			continue;
		SYS(waitpid(shadows[i].ours, &status, number == SIGSTOP ? WUNTRACED : 0));
		if (WIFSTOPPED(status))
			continue;
		if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
			FAIL("a shadow ended with wait status %#x", status);
		shadows[i].ours = 0;
	}
	if (!theirs)
		memset(calls, 0, MAX_CALLS * sizeof(*calls));
}

static bool call_is_asleep(pid_t theirs)
{
	for (struct call *each = calls; each < calls + MAX_CALLS; each++)
		if (each->theirs == theirs)
			return is_asleep(each->ours) && each->theirs == theirs;
	return false;
}

static void serve(const struct order *order)
{
	struct answer answer = {};

	if (order->operation == START_SHADOW)
		return start_shadow(order);
	if (order->operation == SIGNAL_SHADOW)
		signal_shadows((pid_t)order->target, (int)order->value);
	else
		answer.value = call_is_asleep((pid_t)order->target);
	/* Whoever asked may have failed meanwhile, and has then said so. */
	shmbell_send(control, client, order->thread, &answer, sizeof(answer), PATIENCE);
}

int main(int argc, char **argv)
{
	struct shmbell_status status;
	struct order order;
	int result;

	if (argc != 3 && argc != 4)
		FAIL("usage: agent CONTROL N [ADDRESS]");
	control_address = argv[1];
	local_address = argv[3];
	calls = mmap(NULL, MAX_CALLS * sizeof(*calls), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(calls != MAP_FAILED);
	join_control((int)strtol(argv[2], NULL, 10));
	dprintf(STDOUT_FILENO, "ready\n");
	while ((result = shmbell_recv(control, SHMBELL_ANY_RANK, ORDER, &order, sizeof(order),
				      &status, SHMBELL_FOREVER)) != -ESTALE) {
		if (result == -ECONNRESET)
			continue;
		OK(result);
		client = status.peer;
		serve(&order);
	}
	signal_shadows(0, SIGKILL);
	return 0;
}

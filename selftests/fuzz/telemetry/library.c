// SPDX-License-Identifier: MIT
/* The send thread hears a collector that says anything. Our own must accept all that it answers. */
#include "telemetry.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "telemetry/counter.h"
#include "telemetry/sampler.h"
#include "region/passing.h"

#define COUNTERS 4
#define MOST_STEPS 64
#define MOST_UIDS 8

static struct input *script;
static struct shmbell_counter *ours[COUNTERS];
static int line = -1;

static void hang_up(void)
{
	if (line >= 0)
		collector_end();
	serial_close(&line);
}

int __wrap_endpoint_connect(const struct endpoint *endpoint UNUSED)
{
	hang_up();
	collector_begin(0);
	return private_fd(serial_pair(&line));
}

static void listen_to_it(void)
{
	char data[4096];
	ssize_t bytes;

	while (line >= 0 && (bytes = read(line, data, sizeof(data))) > 0)
		EXPECT(collector_feed(data, (size_t)bytes));
}

static void send_command(struct input *input)
{
	static const uint32_t types[] = { WIRE_ACK,
					  WIRE_SELECTION,
					  WIRE_SELECTION,
					  WIRE_REQUEST_DIRECTORY,
					  WIRE_START_TIMELINE,
					  WIRE_STOP_TIMELINE };
	unsigned char data[WIRE_HEADER_BYTES + sizeof(uint32_t) + MOST_UIDS * sizeof(uint16_t)];
	uint32_t type = take_among(input, types), uids = take_below(input, MOST_UIDS + 1);
	struct wire wire = { .data = data };

	wire_begin(&wire, type);
	if (type == WIRE_SELECTION && uids) {
		wire_u32(&wire, (uint32_t)take_rubbish(input, 0));
		while (--uids)
			wire_u16(&wire, take_below(input, 16));
	}
	if (line >= 0)
		pass_send(line, data, take_damage(input, data, wire_end(&wire)), -1);
}

static void send_anything(struct input *input)
{
	struct input part = take_part(input, take_below(input, 32));

	if (line >= 0)
		pass_send(line, part.data, part.left, -1);
}

/* In the thread's buffer, a read past the packet's end would go unnoticed. */
static void select_directly(struct input *input)
{
	size_t bytes = take_below(input, 16);
	unsigned char *body = zeroed(bytes);

	take_into(input, body, bytes);
	if (shmbell_telemetry_state() == SHMBELL_TELEMETRY_ACTIVE)
		expect_result(sampler_ops.command(WIRE_SELECTION, body, bytes), EPROTO);
	free(body);
}

static void use_counter(struct input *input)
{
	struct shmbell_counter **counter = &take_among(input, ours);
	uint32_t choice = take_below(input, 4);

	if (!*counter) {
		char *name = take_string(input), *units = choice & 1 ? take_string(input) : NULL;

		expect_result(shmbell_counter_create(name, units, choice / 2, counter), EEXIST,
			      EINVAL);
		free(units);
		free(name);
	} else if (choice) {
		shmbell_counter_add(*counter, (int64_t)take_rubbish(input, 0));
	} else {
		shmbell_counter_destroy(*counter);
		*counter = NULL;
	}
}

static void pass_time(struct input *input)
{
	serial_now += MICROSECOND << take_below(input, 24);
}

/* The send thread's loop. */
int __wrap_shmbell_loop_run(struct shmbell_loop *loop, int64_t timeout_ns UNUSED)
{
	static void (*const steps[])(struct input * input) = {
		send_command,	 send_command, send_command, send_anything,
		select_directly, use_counter,  use_counter,  pass_time,
	};

	for (int i = 0; i < MOST_STEPS && script->left; i++) {
		take_among(script, steps)(script);
		EXPECT(shmbell_loop_progress(loop) >= 0);
		listen_to_it();
	}
	return 0;
}

void fuzz_library(struct input *input)
{
	struct shmbell_counter *counter;

	script = input;
	EXPECT(!shmbell_telemetry_start("@unused"));
	serial_run_thread();
	for (size_t i = 0; i < COUNTERS; i++) {
		shmbell_counter_destroy(ours[i]);
		ours[i] = NULL;
	}
	expect_result(shmbell_telemetry_stop(0), ENOTCONN);
	hang_up();
	/* So that the next input's counters get the same uids. */
	list_for_each_entry(counter, &counters.all, node)
		counters.last_uid = counter->event.uid;
}

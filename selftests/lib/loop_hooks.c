// SPDX-License-Identifier: MIT
/* A loop's hooks. */
#include <dlfcn.h>

#include "loops.h"

#define MANY 1000

static struct shmbell_loop *loop;
static int trace[MANY], traced;

struct step {
	int number, result;
	shmbell_hook hook, victim;
};

static int run_step(void *context)
{
	struct step *step = context;

	CHECK_LE(traced + 1, MANY);
	trace[traced++] = step->number;
	if (step->victim)
		OK(shmbell_hook_destroy(loop, step->victim));
	step->victim = 0;
	return step->result;
}

static void add_steps(struct step *steps, int count)
{
	loop = new_loop();
	for (int i = 0; i < count; i++)
		steps[i] = (struct step){ i, .hook = active_hook(loop, run_step, &steps[i]) };
}

/* One pass gives @result, and runs the steps with these digits. */
#define PASS(result, digits) pass_at(HERE, result, digits)
static void pass_at(const char *where, int result, const char *digits)
{
	char ran[16] = "";

	traced = 0;
	check_result(where, "the pass", result, shmbell_loop_progress(loop));
	for (int i = 0; i < traced && i < 15; i++)
		ran[i] = (char)('0' + trace[i]);
	if (strcmp(ran, digits) != 0)
		fail_at(where, "the pass ran '%s', and not '%s'", ran, digits);
}

CASE(a_hook_runs_in_every_pass_while_it_is_active, 0)
{
	struct step step = { .number = 7 };

	loop = new_loop();
	step.hook = new_hook(loop, run_step, &step);
	CHECK(!due(loop, 0));
	PASS(0, "");
	for (int round = 0; round < 2; round++) {
		OK(shmbell_hook_activate(loop, step.hook));
		OK(shmbell_hook_activate(loop, step.hook));
		for (int i = 0; i < 3; i++) {
			CHECK(due(loop, 0));
			PASS(0, "7");
		}
		OK(shmbell_hook_deactivate(loop, step.hook));
		PASS(0, "");
		CHECK(!due(loop, 0));
	}
	OK(shmbell_loop_destroy(loop));
}

CASE(any_number_run_in_the_order_of_creation, 0)
{
	static struct step steps[MANY];
	uint64_t seed = test_seed();

	add_steps(steps, MANY);
	for (int round = 0; round < 4; round++) {
		traced = 0;
		OK(shmbell_loop_progress(loop));
		CHECK_EQ(traced, MANY);
		for (int i = 0; i < MANY; i++) {
			CHECK_EQ(trace[i], i);
			OK(shmbell_hook_deactivate(loop, steps[i].hook));
		}
		PASS(0, "");
		for (int i = 0, first = (int)random_below(&seed, MANY); i < MANY; i++)
			OK(shmbell_hook_activate(loop, steps[(first + i * 337) % MANY].hook));
	}
	OK(shmbell_loop_destroy(loop));
}

CASE(a_pass_says_how_many_made_progress, 0)
{
	struct step steps[3];

	add_steps(steps, 3);
	PASS(0, "012");
	steps[0].result = 5;
	PASS(1, "012");
	steps[2].result = 1;
	PASS(2, "012");
	OK(shmbell_loop_destroy(loop));
}

CASE(an_error_ends_the_pass_and_deactivates_its_hook, 0)
{
	struct step steps[3];

	add_steps(steps, 3);
	steps[0].result = 1;
	steps[1].result = -EIO;
	steps[2].result = -ENOSPC;
	PASS(-EIO, "01");
	SAYS("hook failed: %s", strerror(EIO));
	CHECK(due(loop, 0));
	GIVES(-ENOSPC, shmbell_loop_run(loop, PATIENCE));
	PASS(1, "0");
	OK(shmbell_hook_activate(loop, steps[1].hook));
	PASS(-EIO, "01");
	OK(shmbell_loop_destroy(loop));
}

CASE(destroying_the_first_leaves_the_others_running, 0)
{
	struct step steps[2];

	add_steps(steps, 2);
	PASS(0, "01");
	OK(shmbell_hook_destroy(loop, steps[0].hook));
	PASS(0, "1");
	PASS(0, "1");
	OK(shmbell_loop_destroy(loop));
}

CASE(a_hook_may_destroy_itself_or_another, 0)
{
	struct step steps[5];

	add_steps(steps, 5);
	steps[0].victim = steps[0].hook;
	steps[1].victim = steps[2].hook;
	steps[4].victim = steps[3].hook;
	PASS(0, "0134");
	PASS(0, "14");
	OK(shmbell_loop_destroy(loop));
}

CASE(a_stale_handle_does_not_control_its_successor, 0)
{
	struct step steps[2], late = { .number = 2 };

	add_steps(steps, 2);
	PASS(0, "01");
	OK(shmbell_hook_destroy(loop, steps[0].hook));
	late.hook = new_hook(loop, run_step, &late);
	CHECK_NE(late.hook, steps[0].hook);
	GIVES(-ENOENT, shmbell_hook_activate(loop, steps[0].hook));
	SAYS("no such hook");
	PASS(0, "1");
	OK(shmbell_hook_activate(loop, late.hook));
	GIVES(-ENOENT, shmbell_hook_deactivate(loop, steps[0].hook));
	GIVES(-ENOENT, shmbell_hook_destroy(loop, steps[0].hook));
	PASS(0, "12");

	/* With no pass in between, the new one is still the last. */
	OK(shmbell_hook_destroy(loop, steps[1].hook));
	steps[0].hook = active_hook(loop, run_step, &steps[0]);
	PASS(0, "20");
	OK(shmbell_loop_destroy(loop));
}

static int slow_hook(void *slow)
{
	stay(slow);
	return 0;
}

CASE(destroy_waits_for_the_running_hook, 0)
{
	struct slow slow = { .loop = new_loop() };

	slow.handle = active_hook(slow.loop, slow_hook, &slow);
	catch_staying(&slow);
	OK(shmbell_hook_destroy(slow.loop, slow.handle));
	CHECK_GE(slow.returned, 1);
	CHECK_EQ(slow.returned, slow.entered);
	EVENTUALLY(rests(BRIEF));
	OK(shmbell_loop_destroy(slow.loop));
}

/* Plain memory, so that the sanitizers too see a call after the destroy. */
static int touch(void *alive)
{
	CHECK(*(int *)alive);
	return 0;
}

static void *churn(void *unused)
{
	for (int64_t end = now() + 200 * MS; now() < end;) {
		int *alive = allocate(sizeof(*alive));
		shmbell_hook hook;

		*alive = 1;
		hook = active_hook(loop, touch, alive);
		if (hook >> 32 & 1)
			sched_yield();
		OK(shmbell_hook_destroy(loop, hook));
		*(volatile int *)alive = 0;
		free(alive);
		GIVES(-ENOENT, shmbell_hook_activate(loop, hook));
	}
	return NULL;
}

CASE(a_destroyed_hook_never_runs_again, 0)
{
	pthread_t other;

	loop = new_loop();
	OK(shmbell_loop_start(loop));
	CHECK(!pthread_create(&other, NULL, churn, NULL));
	churn(NULL);
	pthread_join(other, NULL);
	OK(shmbell_loop_destroy(loop));
}

static shmbell_hook worker;
static _Atomic int posted, seen;

static int drain(void *unused)
{
	OK(shmbell_hook_deactivate(loop, worker));
	while (seen < posted)
		counter_add(&seen);
	return 1;
}

static void start_worker(void)
{
	loop = new_loop();
	worker = new_hook(loop, drain, NULL);
	OK(shmbell_loop_start(loop));
}

static void post(int signal)
{
	posted++;
	shmbell_hook_activate(loop, worker); /* NOLINT: it is async-signal-safe */
}

CASE(activating_wakes_a_sleeping_loop_even_from_a_signal_handler, 0)
{
	start_worker();
	signal(SIGUSR1, post);
	for (int i = 1; i <= 3; i++) {
		EVENTUALLY(rests(MS));
		raise(SIGUSR1);
		counter_await(&seen, i);
	}
	OK(shmbell_loop_destroy(loop));
}

CASE(no_activation_is_lost_while_the_loop_falls_asleep, 0)
{
	uint64_t seed = test_seed();

	start_worker();
	for (int64_t end = now() + 300 * MS; now() < end;) {
		post(0);
		for (int64_t spin = now() + 20 * US; seen < posted && now() < spin;)
			;
		counter_await(&seen, posted);
		for (int64_t spin = now() + random_below(&seed, 2 * US); now() < spin;)
			;
	}
	OK(shmbell_loop_destroy(loop));
}

static __thread int locks_taken;

#if !SANITIZED
int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	int (*real)(pthread_mutex_t *) = dlsym(RTLD_NEXT, "pthread_mutex_lock");

	locks_taken++;
	return real(mutex);
}
#endif

CASE(activating_and_running_take_no_lock, 0)
{
	struct step steps[2];

	REQUIRE(!SANITIZED, "the sanitizer has its own pthread_mutex_lock()");
	add_steps(steps, 2);
	CHECK_GE(locks_taken, 2);
	locks_taken = 0;
	PASS(0, "01");
	OK(shmbell_hook_deactivate(loop, steps[0].hook));
	PASS(0, "1");
	OK(shmbell_hook_activate(loop, steps[0].hook));
	PASS(0, "01");
	CHECK_EQ(locks_taken, 0);
	OK(shmbell_loop_destroy(loop));
}

// SPDX-License-Identifier: MIT
/* shmbell monitor: a line for each join, leave and death. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "inspect.h"

#define USAGE "monitor [--json]\nPrint a line for each join, leave and death, until Ctrl-C."

/* As in RFC 3339. */
static struct cli_text time_now(void)
{
	struct cli_text out = { "" };
	struct timespec now;
	struct tm parts;
	size_t used = 0;

	clock_gettime(CLOCK_REALTIME, &now);
	if (gmtime_r(&now.tv_sec, &parts))
		used = strftime(out.text, sizeof(out.text), "%FT%T", &parts);
	snprintf(out.text + used, sizeof(out.text) - used, ".%03dZ",
		 (int)(now.tv_nsec / NS_PER_MS));
	return out;
}

/* A NULL @event is an overflow. */
static void print_event(const struct shmbell_event *event, enum output output)
{
	const char *what = !event			     ? "overflow" :
			   event->state == SHMBELL_PEER_HELD ? "joined" :
			   event->state == SHMBELL_PEER_LEFT ? "left" :
							       "died";

	if (output == OUTPUT_JSON)
		json_print(event_json(event, time_now().text, what), true);
	else if (event)
		printf("%s %s: %s %s\n", time_now().text, shown_address(event->address).text,
		       rank_label(event->rank, event->pid).text, what);
	else
		printf("%s %s: events may have been lost\n", time_now().text, what);
	if (fflush(stdout))
		cli_fail("cannot write to standard output: %s", strerror(errno));
}

/* Each rank of a memfd: region takes one. */
static void allow_all_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

int monitor_main(int argc, char **argv)
{
	enum output output = choose_output(argc, argv, USAGE);
	struct pollfd ready = { .events = POLLIN };
	struct shmbell_monitor *monitor;
	struct shmbell_event event;

	if (output == OUTPUT_HELP)
		return EXIT_SUCCESS;
	cli_no_more_arguments(argc, argv);
	allow_all_descriptors();
	if (shmbell_monitor_open(&monitor))
		cli_fail("%s", shmbell_last_error());
	ready.fd = shmbell_monitor_fd(monitor);
	cli_error("watching");
	for (;;) {
		int error = shmbell_monitor_read(monitor, &event);

		if (error == -EAGAIN)
			poll(&ready, 1, -1);
		else if (!error || error == -ENOBUFS)
			print_event(error ? NULL : &event, output);
		else
			cli_fail("%s", shmbell_last_error());
	}
}

// SPDX-License-Identifier: MIT
/* The progress line. Spaces erase it, which works on any terminal. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../cli.h"
#include "meter.h"

#define PERIOD_NS (200 * NS_PER_MS)

void meter_init(struct meter *meter, const char *verb, bool wanted)
{
	*meter = (struct meter){ .verb = verb, .due_ns = SHMBELL_FOREVER };
	if (wanted && isatty(STDERR_FILENO))
		meter->due_ns = cli_deadline(PERIOD_NS);
}

void meter_start(struct meter *meter)
{
	meter->start_ns = cli_now_ns();
}

static void draw(struct meter *meter, const char *line, const char *end)
{
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	meter->due_ns = cli_deadline(PERIOD_NS);
	/* A background job would write over the prompt. */
	if (foreground > 0 && foreground != getpgrp())
		return;
	fprintf(stderr, "\r%-*s%s", meter->width, line, end);
	meter->width = *end ? 0 : (int)strlen(line);
}

static void draw_bytes(struct meter *meter, uint64_t bytes, const char *end)
{
	double ns = (double)(cli_now_ns() - meter->start_ns + 1);
	char line[128];

	snprintf(line, sizeof(line), "%s %s in %s, %s/s", meter->verb, cli_format_size(bytes).text,
		 cli_format_time(ns).text,
		 cli_format_size((uint64_t)((double)bytes / ns * NS_PER_S)).text);
	draw(meter, line, end);
}

void meter_show_waiting(struct meter *meter, const char *whom)
{
	char line[64];

	if (cli_now_ns() < meter->due_ns)
		return;
	snprintf(line, sizeof(line), "waiting for the %s", whom);
	draw(meter, line, "");
}

void meter_show_bytes(struct meter *meter, uint64_t bytes)
{
	if (cli_now_ns() >= meter->due_ns)
		draw_bytes(meter, bytes, "");
}

void meter_finish(struct meter *meter, uint64_t bytes)
{
	if (meter->due_ns != SHMBELL_FOREVER)
		draw_bytes(meter, bytes, "\n");
}

void meter_clear(struct meter *meter)
{
	if (meter->width)
		draw(meter, "", "\r");
}

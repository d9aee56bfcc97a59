// SPDX-License-Identifier: MIT
#include <shmbell/firmware.h>

#include "service.h"

static struct shmbell_fw fw;
static struct shmbell_fw_link links[2];
static struct service_report report;
static bool stalled;

/* The message starts at an odd address, which a Cortex-M0 cannot load words from. */
static _Alignas(4) uint8_t space[1 + SERVICE_CAPACITY];
static uint8_t *const message = space + 1;

/* The answer that is yet to be sent, if @answer is not NULL. */
static const void *answer;
static struct shmbell_fw_status asked;

static void join(const struct shmbell_fw_station *station)
{
	while (shmbell_fw_join(&fw, station, SERVICE_RANK, links, 2))
		platform_pause();
	answer = NULL;
	stalled = false;
}

static void invert(void)
{
	size_t bytes;
	const shmbell_fw_word *from = shmbell_fw_memory(&fw, 0, &bytes);
	shmbell_fw_word *to = shmbell_fw_memory(&fw, SERVICE_RANK, &bytes);

	for (size_t i = 0; from && i < bytes / 4; i++)
		to[i] = ~from[i];
}

static void serve_bells(void)
{
	uint32_t rung;

	if (shmbell_fw_take_bells(&fw, &rung))
		return;
	if (rung & SERVICE_BELL_RESET)
		platform_reset();
	if (rung & SERVICE_BELL_INVERT)
		invert();
	shmbell_fw_ring(&fw, SHMBELL_FW_ALL_RANKS, rung);
}

static void serve_request(void)
{
	if (asked.tag == SERVICE_REJOIN) {
		shmbell_fw_leave(&fw);
	} else if (asked.tag == SERVICE_REPORT) {
		answer = &report;
		asked.bytes = sizeof(report);
	} else {
		answer = message;
		stalled = asked.tag == SERVICE_STALL;
		report.echoes++;
	}
}

/* Whether it got further. */
static bool serve_message(void)
{
	int ret;

	if (answer) {
		ret = shmbell_fw_send(&fw, asked.peer, asked.tag, answer, (size_t)asked.bytes);
		if (ret == -SHMBELL_FW_EAGAIN || ret == -SHMBELL_FW_EINPROGRESS)
			return false;
		answer = NULL;
	}
	if (stalled)
		return false;
	ret = shmbell_fw_recv(&fw, SHMBELL_FW_ANY_RANK, message, SERVICE_CAPACITY, &asked);
	if (!ret)
		serve_request();
	else if (ret == -SHMBELL_FW_EMSGSIZE)
		report.drops += !shmbell_fw_drop(&fw, asked.rank);
	else if (ret == -SHMBELL_FW_ECONNRESET)
		report.deaths++;
	else if (ret == -SHMBELL_FW_EPIPE)
		report.leaves++;
	else
		return false;
	return true;
}

void service_run(const struct shmbell_fw_station *station)
{
	shmbell_fw_start(station);
	for (;;) {
		int ret = shmbell_fw_arm(&fw);

		if (!ret) {
			report.sleeps++;
			platform_sleep();
		} else if (ret == -SHMBELL_FW_EBUSY) {
			serve_bells();
			while (serve_message())
				;
		} else {
			join(station);
		}
	}
}

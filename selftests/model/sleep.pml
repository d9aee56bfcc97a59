/* SPDX-License-Identifier: MIT */
/*
 * Going to sleep against a ring or a record: lib/transport/shm/attention.c and progress/wait.c. A lost wake-up
 * leaves the receiver asleep for ever, which Spin reports as an invalid end state.
 */
#define TAIL 0 /* stands for a stamp or a ring word */
#define POLL 1
#define NEWS 2
#define ANY_NEWS 3
#define SLEEP 4 /* twice the serial, and 1 while it waits */
#define WORDS 5

#define WAKE_FENCE 1
#define FLAG_FENCE 2
#define ANNOUNCE_FENCE 3
#define MEMBARRIER 4
#define ANY_NEWS_FENCE 5
#define NEWS_FENCE 6
#define NEWS_RELEASE 7
#define ANY_NEWS_RELEASE 8
#define EARLY_COUNT 9 /* not a barrier: reading the event count before the announcement */

#include "memory.pml"

#define SENDER 0
#define RECEIVER 1
#define RINGS 3

#define POLL_NONE 0
#define POLL_FENCED 1
#define POLL_UNFENCED 2

byte events;

active proctype sender()
{
	byte rung, woken, value;

	for (rung : 1 .. RINGS) {
		store(SENDER, TAIL, rung);
		load(SENDER, POLL, value);
		if /* shm_notify(), and shm_flag() */
		:: value == POLL_FENCED ->
			fence(SENDER, FLAG_FENCE);
			load(SENDER, POLL, value)
		:: else
		fi;
		if /* shm_post_news(), and shm_wake_peer() */
		:: value == POLL_NONE ->
			store_release(SENDER, NEWS, 1, NEWS_RELEASE);
			store_release(SENDER, ANY_NEWS, 1, ANY_NEWS_RELEASE);
			fence(SENDER, WAKE_FENCE);
			load(SENDER, SLEEP, value);
			if
			:: value % 2 && value != woken ->
				woken = value;
				drained(SENDER);
				events++
			:: else
			fi
		:: else
		fi;
		value = 0
	}
}

active proctype receiver()
{
	byte got, seen, sleep, value;
	bool hot, unsure, pending, work, unfenced;

	if /* whether membarrier is to be had */
	:: unfenced = true
	:: unfenced = false
	fi;
	do
	:: got == RINGS -> break
	:: else ->
		seen = (sleep % 2 && WITHOUT != EARLY_COUNT -> seen : events);

		load(RECEIVER, ANY_NEWS, value);
		if /* shm_collect_news() */
		:: value ->
			store(RECEIVER, ANY_NEWS, 0);
			fence(RECEIVER, ANY_NEWS_FENCE);
			load(RECEIVER, NEWS, value);
			if
			:: value ->
				store(RECEIVER, NEWS, 0);
				pending = true
			:: else
			fi;
			fence(RECEIVER, NEWS_FENCE)
		:: else
		fi;
		if /* shm_read() */
		:: pending || unsure || hot ->
			load(RECEIVER, TAIL, value);
			d_step { work = (value != got); got = value; pending = false }
		:: else
		fi;
		value = 0;
		if /* shm_heat() */
		:: work && !hot && sleep % 2 == 0 ->
			hot = true;
			unsure = false;
			store(RECEIVER, POLL, (unfenced -> POLL_UNFENCED : POLL_FENCED))
		:: true
		fi;

		if /* pause_once(), and rest() */
		:: sleep % 2 ->
			if
			:: work
			:: else -> drained(RECEIVER); events != seen
			fi;
			sleep--;
			store(RECEIVER, SLEEP, sleep)
		:: sleep % 2 == 0 /* spin */
		:: sleep % 2 == 0 && !work -> /* shm_announce() */
			if
			:: hot ->
				hot = false;
				unsure = true;
				store(RECEIVER, POLL, POLL_NONE)
			:: else
			fi;
			sleep = sleep + 3;
			store(RECEIVER, SLEEP, sleep);
			fence(RECEIVER, ANNOUNCE_FENCE);
			(!unsure || !unfenced || fence(SENDER, MEMBARRIER));
			pending = pending || unsure;
			unsure = false
		fi;
		work = false
	od
}

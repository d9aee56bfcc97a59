/* SPDX-License-Identifier: MIT */
/*
 * Getting out of a rut, in which a busy rank sleeps for every answer.
 *
 * A hypervisor may run two virtual CPUs that wake each other on one real CPU, which the guest
 * cannot see. A brief spin then only delays the answer, so the rank sleeps again, and the two stay
 * together. They are parted once both have wanted to run for a few time slices. So a rank whose
 * short sleeps have added up stays awake for that long, and ever more seldom while it does not help.
 */
#ifndef BACKEND_RUT_H
#define BACKEND_RUT_H

#include "base/clock.h"

#define RUT_SHORT (500 * MICROSECOND) /* only shorter waits count */
#define RUT_FIRST MILLISECOND /* so much of them starts the first vigil */
#define RUT_MOST_DOUBLINGS 11
#define RUT_VIGIL (16 * MILLISECOND)
#define RUT_SLICE (4 * MILLISECOND) /* the longest spin in a vigil; a longer wait ends it */

/* Starts as zeros. */
struct rut {
	int64_t slept_ns; /* since the latest vigil */
	int64_t vigil_until;
	int64_t busy_until; /* a sleep that starts after this shows that we had got out */
	unsigned int vigils; /* that have not got us out */
};

/* Traffic has paused, or a wait has timed out. */
static inline void rut_leave(struct rut *rut)
{
	rut->slept_ns = 0;
	rut->vigil_until = 0;
}

/* Note a wait from @start to @end that had to sleep. */
static inline void rut_slept(struct rut *rut, int64_t start, int64_t end)
{
	if (start > rut->busy_until)
		*rut = (struct rut){ 0 };
	if (end - start < RUT_SHORT)
		rut->slept_ns += end - start;
	else if (end - start >= RUT_SLICE)
		rut_leave(rut);
	if (rut->slept_ns >= RUT_FIRST << rut->vigils) {
		rut->slept_ns = 0;
		rut->vigil_until = end + RUT_VIGIL;
		rut->vigils += rut->vigils < RUT_MOST_DOUBLINGS;
	}
	rut->busy_until = (end > rut->vigil_until ? end : rut->vigil_until) + RUT_SLICE;
}

/* How long to spin from @now, where otherwise it would be @usual_ns. */
static inline int64_t rut_spin(const struct rut *rut, int64_t now, int64_t usual_ns)
{
	return now < rut->vigil_until ? RUT_SLICE : usual_ns;
}

#endif

/* SPDX-License-Identifier: MIT */
/*
 * Two stations claim one rank of a device: kmod/header.c, lib/region/ivshmem/header.c and the
 * firmware header. Both may lose, but never both win. A winner may leave, and both try again.
 */
#define CLAIM 0 /* and 1, by station */
#define HOLDER 2 /* twice the generation, and 1 while it is held */
#define WORDS 3

#define CLAIM_FENCE 1
#define DROP_RELEASE 2

#include "memory.pml"

#define TRIES 3

byte holders, generations;

active [2] proctype station()
{
	byte self = _pid - 2, try, value;

	for (try : 1 .. TRIES) {
		store(self, CLAIM + self, 1);
		fence(self, CLAIM_FENCE);
		load(self, CLAIM + 1 - self, value);
		if
		:: !value -> load(self, HOLDER, value)
		:: else
		fi;
		if
		:: value % 2 -> store_release(self, CLAIM + self, 0, DROP_RELEASE)
		:: else ->
			d_step {
				holders++;
				generations++;
				assert(holders == 1 && value / 2 + 1 == generations)
			}
			store(self, HOLDER, value + 3);
			store_release(self, CLAIM + self, 0, DROP_RELEASE);
			if
			:: break
			:: holders--; store(self, HOLDER, value + 2)
			fi
		fi;
		value = 0
	}
}

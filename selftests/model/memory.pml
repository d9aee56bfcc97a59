/* SPDX-License-Identifier: MIT */
/*
 * Shared words behind two processors' store buffers. A buffer drains in any order, as on arm64,
 * except that stores to one word keep theirs, and a release waits for all before it. Loads are in
 * order, and see the processor's own buffer. The includer defines WORDS.
 *
 * -DWITHOUT=n takes out the barrier numbered n.
 */
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define DEPTH 5

typedef entry {
	byte word, value;
	bit release
};

typedef buffer {
	byte count;
	entry at[DEPTH]
};

byte memory[WORDS];
buffer buffers[2];
hidden byte i;

inline buffer_store(cpu, target, new, is_release)
{
	d_step {
		buffers[cpu].count < DEPTH;
		buffers[cpu].at[buffers[cpu].count].word = target;
		buffers[cpu].at[buffers[cpu].count].value = new;
		buffers[cpu].at[buffers[cpu].count].release = is_release;
		buffers[cpu].count++
	}
}

#define store(cpu, target, new) buffer_store(cpu, target, new, 0)
#define store_release(cpu, target, new, number) buffer_store(cpu, target, new, (WITHOUT != number))
#define drained(cpu) (buffers[cpu].count == 0)
#define fence(cpu, number) (WITHOUT == number || drained(cpu))

inline load(cpu, source, result)
{
	d_step {
		result = memory[source];
		for (i : 0 .. buffers[cpu].count - 1) {
			result = (buffers[cpu].at[i].word == source -> buffers[cpu].at[i].value : result)
		}
		skip
	}
}

#define passes(cpu, k, j) \
	(j >= k || (!buffers[cpu].at[k].release && buffers[cpu].at[j].word != buffers[cpu].at[k].word))
#define may_drain(cpu, k) \
	(k < buffers[cpu].count && passes(cpu, k, 0) && passes(cpu, k, 1) && passes(cpu, k, 2) && \
	 passes(cpu, k, 3))

inline drain(cpu, k)
{
	d_step {
		may_drain(cpu, k);
		memory[buffers[cpu].at[k].word] = buffers[cpu].at[k].value;
		buffers[cpu].count--;
		for (i : k .. DEPTH - 1) {
			buffers[cpu].at[i].word = (i + 1 < DEPTH -> buffers[cpu].at[i + 1].word : 0);
			buffers[cpu].at[i].value = (i + 1 < DEPTH -> buffers[cpu].at[i + 1].value : 0);
			buffers[cpu].at[i].release = (i + 1 < DEPTH -> buffers[cpu].at[i + 1].release : 0)
		}
		skip
	}
}

active [2] proctype drainer()
{
end:
	do
	:: drain(_pid, 0)
	:: drain(_pid, 1)
	:: drain(_pid, 2)
	:: drain(_pid, 3)
	:: drain(_pid, 4)
	od
}

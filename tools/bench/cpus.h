/* SPDX-License-Identifier: MIT */
#ifndef BENCH_CPUS_H
#define BENCH_CPUS_H

/* The CPUs to measure on. They are equal if only one is allowed. */
struct cpus {
	int first, second;
};

/* Choose among the caller's allowed CPUs, on different cores if it can. Returns -errno. */
int cpus_choose(struct cpus *cpus);

/* Confine the caller to @first and @second, which may be equal. Returns -errno. */
int cpus_confine(int first, int second);

#endif /* BENCH_CPUS_H */

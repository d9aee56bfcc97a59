/* SPDX-License-Identifier: MIT */
/* The suite's frame, always on ucx: and without a job key from the environment. */
#ifndef SELFTESTS_UCX_FRAME_H
#define SELFTESTS_UCX_FRAME_H

#include "wire.h"

#include "../../lib/suite.h"

__attribute__((constructor)) static void choose_ucx(void)
{
	setenv("SHMBELL_TEST_SCHEME", "ucx:", 1);
	unsetenv("SHMBELL_TEST_NETNS");
	unsetenv("SHMBELL_TEST_HOST");
	unsetenv("SHMBELL_JOB_KEY");
}

#endif

// SPDX-License-Identifier: MIT
#include "telemetry.h"

void fuzz(struct input *input)
{
	static void (*const parsers[])(struct input * input) = { fuzz_collector, fuzz_library,
								 fuzz_directory };

	serial_reset();
	take_among(input, parsers)(input);
}

// SPDX-License-Identifier: MIT
/*
 * The real Arm NN runtime as a producer, until standard input ends. It connects to gatord's fixed
 * address, so run it only in a network namespace of its own.
 */
#include <armnn/IRuntime.hpp>
#include <cstdio>

int main()
{
	armnn::IRuntime::CreationOptions options;

	options.m_ProfilingOptions.m_EnableProfiling = true;
	options.m_ProfilingOptions.m_TimelineEnabled = true;
	armnn::IRuntimePtr runtime = armnn::IRuntime::Create(options);

	while (getchar() != EOF)
		;
	return 0;
}

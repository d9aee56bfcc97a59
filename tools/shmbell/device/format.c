// SPDX-License-Identifier: MIT
/* shmbell format. */
#include <errno.h>
#include <stdio.h>

#include "sizes.h"

static const char usage[] =
	"Usage: shmbell format -n RANKS [OPTION...] ADDRESS\n"
	"Clear the memory of device:LABEL or ivshmem:SOCKET, and fix its ranks and sizes.\n"
	"\n" SIZES_USAGE
	"      --force         even if ranks are held, or the memory holds unknown data\n"
	"  -h, --help          show this text\n";

int format_main(int argc, char **argv)
{
	static const struct option options[] = {
		SIZES_OPTIONS,
		{ "force", no_argument, NULL, 'f' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct shmbell_config config = { .size = sizeof(config) };
	char address[SHMBELL_ADDRESS_BYTES];
	uint32_t flags = 0;
	int option, error;

	while ((option = cli_option(argc, argv, ":hn:", options)) != -1) {
		switch (option) {
		case 'f':
			flags |= SHMBELL_FORMAT_FORCE;
			break;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		default:
			sizes_option(&config, option);
		}
	}
	cli_address(sizes_finish(&config, argc, argv, "address"), address);
	error = shmbell_format(address, &config, flags);
	if (error)
		cli_fail("%s%s", shmbell_last_error(),
			 error == -EBUSY || error == -ENOTEMPTY ?
				 "; --force formats it all the same" :
				 "");
	return EXIT_SUCCESS;
}

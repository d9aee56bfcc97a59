#!/bin/sh
# SPDX-License-Identifier: MIT
# A short edition of the frames example.
# shellcheck source=selftests/tools/common
. "$(dirname "$0")/common"

frames=$O/tools/examples/frames

# tells_its_story FRAMES BYTES
tells_its_story() {
	exits 0 shmbell run -n 4 --restart --address "$address" "$frames" "$1" "$2"
	equal "$(grep -c . err)" 1
	matches err '^shmbell run: rank 3 .* was killed by SIGKILL; starting it again$'
	says out "unlucky: SIGKILL, with frame $(($1 / 3)) in hand"
	published=$(sed -n "s/^camera: published \([0-9]*\) frames of $2 bytes .*/\1/p" out)
	[ "$published" -ge "$1" ] || fail "only $published frames were published"
	last=$((published - 1))
	matches out "^fast: took $published and missed 0 of frames 0 to $last\$"
	matches out "^slow: took [0-9]+ and missed [0-9]+ of frames 0 to $last\$"
	matches out "^unlucky: took [0-9]+ and missed 0 of frames [1-9][0-9]* to $last\$"
	sum=$(sed -n 's/^slow: took \([0-9]*\) and missed \([0-9]*\) .*/\1 + \2/p' out)
	# shellcheck disable=SC2004 # it holds an expression
	equal $(($sum)) "$published"
}

# Only the unlucky rank thinks the film short. Its early death shows that all four have joined.
a_restart_hides_no_failure() {
	# shellcheck disable=SC2016 # the ranks expand it
	shmbell run -n 4 --restart --grace 100ms --address "$address" sh -c '
		echo $$ >pid.$SHMBELL_RANK
		exec "$0" $((SHMBELL_RANK == 3 ? 12 : 100000)) 64' "$frames" >out 2>err &
	await grep -qs SIGKILL out
	kill -KILL "$(cat pid.1)"
	ends 1 $!
	says err 'an earlier run failed'
	lacks out '^fast: took'
}

refuses_bad_usage() {
	exits 2 "$frames" 11
	says err 'FRAMES must be from 12'
	exits 2 "$frames" 12 8MB
	says err 'BYTES must be from 8'
	exits 2 shmbell run -n 3 --address "$address" "$frames" 12 8
	says err 'take four ranks'
}

check tells_its_story 45 65536
check tells_its_story 12 8000000
check a_restart_hides_no_failure
check refuses_bad_usage
finish

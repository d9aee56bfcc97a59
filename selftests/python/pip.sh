#!/bin/sh
# SPDX-License-Identifier: MIT
# Each way to install the package with pip, and what it installs. Nothing is downloaded.
# shellcheck source=selftests/python/support/common
. "$(dirname "$0")/support/common"

version=$(shmbell --version | cut -d ' ' -f 2)

# pip_install PYTHON WHAT: into ./site, on a system whose make and libmnl are of no use.
pip_install() {
	mkdir -p lacks/libmnl
	echo '#error libmnl is not installed' >lacks/libmnl/libmnl.h
	ln -sf /bin/false lacks/make
	exits 0 env PATH="$PWD/lacks:$PATH" CPATH="$PWD/lacks" CFLAGS='-O0 -g0' \
		"$1" -m pip install --no-index --no-build-isolation --no-cache-dir --target site "$2"
}

# works PYTHON. With -S it finds neither NumPy nor PyTorch.
works() {
	cat >try.py <<-'END'
		import importlib.metadata, os, shmbell

		with shmbell.join(f"memfd:pip-{os.getpid()}", 0, 1) as group:
		    group.send_object(0, {"pip": 1})
		    assert group.recv_object() == {"pip": 1}
		package = importlib.metadata.distribution("shmbell")
		(entry,) = package.entry_points
		print(package.version, shmbell.__version__, entry.group, entry.name, entry.value)
	END
	exits 0 env PYTHONPATH=site "$1" -S try.py
	equal "$(cat out)" "$version $version torch.distributed.backends shmbell shmbell.torch:register"
	equal "$(cd site && find shmbell -type f ! -name '*.pyc' | sort)" "$({
		cd "$source/lib/python" && find shmbell -name '*.py' -o -name '*.pyi'
		printf 'shmbell/%s\n' _ext.abi3.so py.typed
	} | sort)"
	says "site/shmbell-$version.dist-info/WHEEL" 'Tag: cp311-abi3-'
	readelf -d site/shmbell/_ext.abi3.so >dynamic
	lacks dynamic 'NEEDED.*(mnl|shmbell|python)'
	# Another copy of the library in the process must not be mixed up with this one.
	equal "$(nm -D --defined-only site/shmbell/_ext.abi3.so | cut -d ' ' -f 3)" PyInit__ext
}

# The sources as they are now, in ./tree.
copy_sources() {
	exits 0 make -C "$source" O="$PWD" dist
	mkdir tree
	tar -x -f "shmbell-$version.tar.gz" -C tree --strip-components 1
}

from_a_wheel() {
	pip_install "$python" "$O/python/wheel/shmbell-$version"-cp311-abi3-*.whl
	works "$python"
}

from_a_checkout_in_which_make_has_built() {
	copy_sources
	exits 0 make -C tree O=build build/lib/base/list.o
	find tree -type f | sort >before
	pip_install "$python" ./tree
	works "$python"
	find tree -type f ! -path 'tree/build/setuptools/*' ! -path '*.egg-info/*' | sort | diff before -
}

from_a_git_url() {
	[ -e "$source/.git" ] || skip 'this tree is no git checkout'
	pip_install "$python" "git+file://$source@$(git -C "$source" rev-parse HEAD)"
	works "$python"
}

# sdist PYTHON: pack ./tree with its setuptools.
sdist() {
	rm "shmbell-$version.tar.gz"
	exits 0 env -C tree "$1" -c 'from setuptools import build_meta; build_meta.build_sdist("..")'
}

from_an_sdist_with_the_newest_setuptools() {
	needs_tools
	copy_sources
	sdist "$tools"
	lacks err 'DeprecationWarning'
	pip_install "$tools" "shmbell-$version.tar.gz"
	works "$tools"
}

an_old_setuptools_packs_the_same_sources() {
	copy_sources
	sdist "$python"
	equal "$(tar -t -f "shmbell-$version.tar.gz" | cut -d / -f 2- | grep -E '\.([ch]|pyi)$' | sort)" \
		"$(cd tree && find lib uapi -name '*.[ch]' -o -name '*.pyi' | sort)"
}

check from_a_wheel
check from_a_checkout_in_which_make_has_built
check from_a_git_url
check from_an_sdist_with_the_newest_setuptools
check an_old_setuptools_packs_the_same_sources
finish

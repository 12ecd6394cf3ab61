# Sets SOURCE_DATE_EPOCH and VERSION for dist.sh and images.sh, unless they are given.

SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

# A build after a tag sorts after that tag's, and after those of earlier commits.
default_version() {
	if tag=$(git describe --tags --match 'v[0-9]*' --exact-match 2>/dev/null); then
		echo "${tag#v}"
		return
	fi
	tag=$(git describe --tags --match 'v[0-9]*' --abbrev=0 2>/dev/null || echo v0.0.0)
	echo "${tag#v}+git$(date -u -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).$(git rev-parse --short=12 HEAD 2>/dev/null || echo unknown)"
}

VERSION=${VERSION:-$(default_version)}
VERSION=${VERSION#v}

if ! echo "$VERSION" | grep -Eqx '[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?(\+[0-9A-Za-z.]+)?'; then
	echo "VERSION is \"$VERSION\"; give one such as 1.4.0 or 1.4.0-rc.1." >&2
	exit 2
fi

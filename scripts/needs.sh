# Sourced by the other scripts: finds what is missing, says so, and installs it.

# Debian keeps nutcracker where only root's PATH looks.
PATH=$PATH:/usr/sbin

# Debian keeps PostgreSQL's server programs in a directory for each version.
find_postgres() {
    for directory in /usr/lib/postgresql/*/bin; do
        have initdb || [ ! -x "$directory/initdb" ] || PATH=$PATH:$directory
    done
}

have() { command -v "$1" >/dev/null 2>&1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_present() {
    case $1 in
        redis) have redis-server || have valkey-server || [ -n "${REDLATCH_TEST_PROGRAM:-}" ] ;;
        postgres) find_postgres && have initdb ;;
        redis-py) python3 -c 'import redis' 2>/dev/null || /usr/bin/python3 -c 'import redis' 2>/dev/null ;;
        *) have "$1" ;;
    esac
}

package_manager() {
    for manager in apt-get dnf pacman apk brew; do
        if have $manager; then echo $manager && return; fi
    done
}

# The package that provides $2 under the package manager $1.
package_of() {
    case $1:$2 in
        apt-get:redis) echo redis-server ;;
        dnf:redis | pacman:redis) echo valkey ;;
        apt-get:cc) echo build-essential ;;
        apk:cc) echo build-base ;;
        *:cc) echo gcc ;;
        apt-get:redis-py | dnf:redis-py) echo python3-redis ;;
        pacman:redis-py) echo python-redis ;;
        apk:redis-py) echo py3-redis ;;
        dnf:postgres) echo postgresql-server ;;
        *:postgres) echo postgresql ;;
        apt-get:docker) echo docker.io ;;
        *) echo "$2" ;;
    esac
}

install_packages() {
    case $1 in
        apt-get) shift && as_root apt-get update -qq &&
            as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" ;;
        dnf) shift && as_root dnf install -y "$@" ;;
        pacman) shift && as_root pacman -S --needed --noconfirm "$@" ;;
        apk) shift && as_root apk add "$@" ;;
        brew) shift && brew install "$@" ;;
    esac
}

# Installs whichever of its arguments are missing.
need() {
    manager=$(package_manager)
    packages=
    for thing in "$@"; do
        is_present "$thing" || packages="$packages $(package_of "$manager" "$thing")"
    done
    [ -n "$packages" ] || return 0
    if [ -z "$manager" ]; then
        echo "Missing:$packages. No known package manager is here; install them and try again." >&2
        exit 1
    fi
    echo "Missing:$packages. Installing with $manager, which may ask for your password." >&2
    # shellcheck disable=SC2086 # one word for each package
    if ! install_packages "$manager" $packages; then
        echo "$manager could not install:$packages. Install them another way and try again." >&2
        exit 1
    fi
    find_postgres
}

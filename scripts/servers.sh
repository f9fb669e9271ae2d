# Sourced by the other scripts, after needs.sh: starts throwaway servers, which end when that script does.

work=$(mktemp -d)
redis_pid=
postgres_data=
trap stop_servers EXIT
trap 'exit 1' HUP INT TERM

stop_servers() {
    [ -z "$redis_pid" ] || kill "$redis_pid" 2>/dev/null || true
    [ -z "$postgres_data" ] || postgres pg_ctl stop --silent --mode immediate -D "$postgres_data" || true
    rm -rf "$work"
}

# Sets REDIS_URL, unless that names a server already.
start_redis() {
    [ -z "${REDIS_URL:-}" ] || return 0
    need redis
    program=${REDLATCH_TEST_PROGRAM:-$(command -v redis-server || command -v valkey-server)}
    "$program" --port 0 --unixsocket "$work/redis.sock" --save '' --dir "$work" >"$work/redis.log" &
    redis_pid=$!
    for _ in $(seq 100); do
        [ -S "$work/redis.sock" ] || sleep 0.1
    done
    [ -S "$work/redis.sock" ] || { echo "Redis did not start: $(cat "$work/redis.log")" >&2 && exit 1; }
    export REDIS_URL="unix://$work/redis.sock"
}

# Runs one of PostgreSQL's programs, which refuse to run as root.
postgres() (
    cd "$work"
    if [ "$(id -u)" = 0 ]; then runuser -u nobody -- "$@"; else "$@"; fi
)

# Sets DATABASE_URL, unless that names a server already. Its commits are durable, as they are by default.
start_postgres() {
    [ -z "${DATABASE_URL:-}" ] || return 0
    need postgres
    mkdir "$work/postgres"
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
    echo "$password" >"$work/postgres/password"
    [ "$(id -u)" != 0 ] || { chmod o+x "$work" && chmod 700 "$work/postgres" && chown -R nobody "$work/postgres"; }
    postgres initdb --no-sync --no-locale --auth scram-sha-256 --username shop --pwfile "$work/postgres/password" \
        -D "$work/postgres/data" >/dev/null
    # The server exits if its port is taken, and another is tried.
    for attempt in 1 2 3 4 5; do
        port=$((12000 + ($$ + attempt * 97) % 2000))
        if postgres pg_ctl start --wait -D "$work/postgres/data" --log "$work/postgres/log" \
            -o "-c listen_addresses=127.0.0.1 -c port=$port -c unix_socket_directories=" >/dev/null 2>&1; then
            postgres_data=$work/postgres/data
            export DATABASE_URL="postgres://shop:$password@127.0.0.1:$port/postgres"
            return
        fi
    done
    echo "PostgreSQL did not start: $(cat "$work/postgres/log")" >&2
    exit 1
}

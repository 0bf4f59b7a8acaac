# shellcheck shell=bash
# The scenarios that spread a job over all the hosts of scripts/net-hosts.

declare -g root match # set by the script that sources this

source "$root/scripts/parts/scenarios.sh"

run_many-hosts() { check_matching tcp/many-hosts --many-hosts "*$match*"; }

#!/usr/bin/env bash
# Prints made-up messages, one a line. Orders and products have a key and a tab before the value.
#
#   samples.sh orders|products|payments          five a second, without end
#   samples.sh orders|products|payments COUNT    that many at once
set -euo pipefail

# Debezium's JSON without schemas. Each order is placed, then shipped.
orders() {
    local id=$((($1 + 1) / 2)) op=c status=placed
    (($1 % 2)) || op=u status=shipped
    printf '{"id":%d}\t{"op":"%s","before":null,' "$id" "$op"
    printf '"after":{"id":%d,"customer":"customer-%d","status":"%s"},' "$id" $((id % 97)) "$status"
    printf '"source":{"connector":"postgresql","db":"shop","schema":"public","table":"orders",'
    printf '"lsn":%d,"ts_ms":%d}}\n' $((now + $1)) "$now"
}

# OData 2 entities.
products() {
    local id=$(($1 % 20))
    printf '%d\t{"d":{"__metadata":{"uri":"Products(%d)","type":"Erp.Product"},' "$id" "$id"
    printf '"ID":%d,"Name":"Product %d","Stock":%d,"Counted":"/Date(%d)/"}}\n' "$id" "$id" $((RANDOM % 500)) "$now"
}

# Records of payment.avsc.
payments() {
    printf '{"order_id":%d,"cents":%d,"paid_at":%d}\n' "$1" $((RANDOM + 100)) "$now"
}

for ((n = 1; n <= ${2:-n}; n++)); do
    printf -v now '%(%s)T000' -1
    case $1 in
    orders) orders "$n" ;;
    products) products "$n" ;;
    payments) payments "$n" ;;
    *) echo "samples.sh: choose orders, products or payments" >&2 && exit 2 ;;
    esac
    (($# > 1)) || sleep 0.2
done

import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Instant;

/** The conversions that all of Debezium's encodings need. */
final class Debezium {
    static void describe(Order order, String op, long millis, String sequence, long lsn) {
        order.op = switch (op) {
            case "c" -> "insert";
            case "u" -> "update";
            case "d" -> "delete";
            default -> "snapshot";
        };
        order.time = Instant.ofEpochMilli(millis);
        // The sequence is ["<previous commit>","<this change>"].
        order.position = padded(sequence.substring(2, sequence.indexOf('"', 2))) + "-" + padded(Long.toString(lsn));
    }

    static BigDecimal decimal(byte[] unscaled) {
        return new BigDecimal(new BigInteger(unscaled), 2);
    }

    static Instant fromMicros(long micros) {
        return Instant.ofEpochSecond(0, micros * 1000);
    }

    private static String padded(String digits) {
        return "0".repeat(20 - digits.length()) + digits;
    }
}

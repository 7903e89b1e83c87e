import com.fasterxml.aalto.stax.InputFactoryImpl;
import java.io.ByteArrayInputStream;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDateTime;
import javax.xml.stream.XMLInputFactory;
import javax.xml.stream.XMLStreamException;
import javax.xml.stream.XMLStreamReader;

/** An Atom entry through Aalto, a fast StAX parser. */
final class AtomParser {
    private static final String DATA = "http://schemas.microsoft.com/ado/2007/08/dataservices";
    private static final String METADATA = DATA + "/metadata";
    private final XMLInputFactory factory = new InputFactoryImpl();

    Order parse(byte[] message) throws XMLStreamException {
        var order = new Order();
        order.op = "upsert";
        var xml = factory.createXMLStreamReader(new ByteArrayInputStream(message));
        while (xml.hasNext()) {
            if (xml.next() == XMLStreamReader.START_ELEMENT
                    && DATA.equals(xml.getNamespaceURI())
                    && xml.getAttributeValue(METADATA, "null") == null) {
                set(order, xml.getLocalName(), xml.getElementText());
            }
        }
        xml.close();
        return order;
    }

    private static void set(Order order, String name, String text) {
        switch (name) {
            case "id" -> order.id = Long.parseLong(text);
            case "customer_id" -> order.customerId = Long.parseLong(text);
            case "order_number" -> order.orderNumber = text;
            case "status" -> order.status = text;
            case "quantity" -> order.quantity = Integer.parseInt(text);
            case "unit_price" -> order.unitPrice = new BigDecimal(text);
            case "total" -> order.total = new BigDecimal(text);
            case "discount" -> order.discount = Double.parseDouble(text);
            case "currency" -> order.currency = text;
            case "paid" -> order.paid = Boolean.parseBoolean(text);
            case "email" -> order.email = text;
            case "address" -> order.address = text;
            case "note" -> order.note = text;
            case "ship_date" -> order.shipDate = LocalDateTime.parse(text).toLocalDate();
            case "created_at" -> order.createdAt = Instant.parse(text);
            case "updated_at" -> order.updatedAt = Instant.parse(text);
            default -> {}
        }
    }
}

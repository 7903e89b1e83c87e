import com.sun.net.httpserver.HttpExchange;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Timestamp;
import java.time.Instant;
import java.util.*;
import org.apache.olingo.commons.api.data.*;
import org.apache.olingo.commons.api.edm.*;
import org.apache.olingo.commons.api.edm.provider.*;
import org.apache.olingo.commons.api.format.ContentType;
import org.apache.olingo.commons.api.http.HttpMethod;
import org.apache.olingo.server.api.*;
import org.apache.olingo.server.api.processor.EntityCollectionProcessor;
import org.apache.olingo.server.api.serializer.EntityCollectionSerializerOptions;
import org.apache.olingo.server.api.uri.UriInfo;
import org.apache.olingo.server.api.uri.UriResourceEntitySet;
import org.apache.olingo.server.api.uri.queryoption.expression.*;

/**
 * Olingo parses the URLs and writes the pages; the rows come from a file that tests append to. A line is
 * "id,name,price,changed", or just "id" for a delete. A delta token is a number of lines.
 */
public final class V4 extends CsdlAbstractEdmProvider implements Server.Service, EntityCollectionProcessor {
    private static final int PAGE = 100;
    private static final FullQualifiedName PART = new FullQualifiedName("shop", "Part");

    private final OData odata = OData.newInstance();
    private final ServiceMetadata metadata = odata.createServiceMetadata(this, List.of());
    private final Path file;

    V4(String file) {
        this.file = Path.of(file);
    }

    @Override
    public Server.Reply answer(HttpExchange exchange, String root, String path) {
        var request = new ODataRequest();
        request.setMethod(HttpMethod.GET);
        request.setRawBaseUri(root);
        request.setRawODataPath(path);
        request.setRawQueryPath(exchange.getRequestURI().getRawQuery());
        exchange.getRequestHeaders().forEach(request::addHeader);
        var handler = odata.createRawHandler(metadata);
        handler.register(this);
        var response = handler.process(request);
        var headers = new HashMap<String, String>();
        response.getAllHeaders().forEach((name, values) -> headers.put(name, values.getFirst()));
        return new Server.Reply(response.getStatusCode(), headers, response.getContent());
    }

    @Override
    public void init(OData odata, ServiceMetadata metadata) {}

    @Override
    public void readEntityCollection(ODataRequest request, ODataResponse response, UriInfo uri, ContentType format)
            throws ODataLibraryException {
        var lines = lines();
        var isDelta = uri.getDeltaTokenOption() != null;
        var latest = new TreeMap<Integer, String[]>();
        lines.stream().skip(isDelta ? Long.parseLong(uri.getDeltaTokenOption().getText()) : 0)
            .map(line -> line.split(","))
            .forEach(cells -> latest.put(Integer.parseInt(cells[0]), cells));
        var rows = new ArrayList<>(latest.values().stream().filter(cells -> cells.length > 1).map(V4::entity)
            .filter(row -> uri.getFilterOption() == null || passes(row, uri.getFilterOption().getExpression()))
            .toList());
        if (uri.getOrderByOption() != null) {
            var first = uri.getOrderByOption().getOrders().getFirst().getExpression();
            rows.sort(Comparator.comparing(row -> value(row, first)));
        }

        var page = new Delta();
        page.setCount(rows.size());
        int skip = uri.getSkipOption() == null ? 0 : uri.getSkipOption().getValue();
        int end = Math.min(rows.size(), uri.getTopOption() == null ? rows.size() : skip + uri.getTopOption().getValue());
        int start = Math.min(end, uri.getSkipTokenOption() == null ? skip : Integer.parseInt(uri.getSkipTokenOption().getValue()));
        page.getEntities().addAll(rows.subList(start, Math.min(end, start + PAGE)));
        var setUrl = request.getRawBaseUri() + "/Parts?";
        if (start + PAGE < end) {
            var query = Objects.toString(request.getRawQueryPath(), "").replaceAll("\\$skiptoken=\\d+&", "");
            page.setNext(URI.create(setUrl + "$skiptoken=" + (start + PAGE) + "&" + query));
        } else if (odata.createPreferences(request.getHeaders("Prefer")).hasTrackChanges()) {
            page.setDeltaLink(URI.create(setUrl + "$deltatoken=" + lines.size()));
            latest.values().stream().filter(cells -> cells.length == 1).forEach(cells -> {
                var deleted = new DeletedEntity();
                deleted.setId(URI.create("Parts(" + cells[0] + ")"));
                deleted.setReason(DeletedEntity.Reason.deleted);
                page.getDeletedEntities().add(deleted);
            });
        }

        var set = ((UriResourceEntitySet) uri.getUriResourceParts().getFirst()).getEntitySet();
        var options = EntityCollectionSerializerOptions.with().contextURL(ContextURL.with().entitySet(set).build())
            .count(uri.getCountOption()).select(uri.getSelectOption()).build();
        var written = isDelta
            ? odata.createEdmDeltaSerializer(format, List.of("4.0")).entityCollection(metadata, set.getEntityType(), page, options)
            : odata.createSerializer(format).entityCollection(metadata, set.getEntityType(), page, options);
        response.setContent(written.getContent());
        response.setStatusCode(200);
        response.setHeader("Content-Type", format.toContentTypeString());
    }

    private List<String> lines() {
        try {
            return Files.readAllLines(file);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static Entity entity(String[] cells) {
        var entity = new Entity()
            .addProperty(new Property(null, "Id", ValueType.PRIMITIVE, Integer.parseInt(cells[0])))
            .addProperty(new Property(null, "Name", ValueType.PRIMITIVE, cells[1]))
            .addProperty(new Property(null, "Price", ValueType.PRIMITIVE, new BigDecimal(cells[2])))
            .addProperty(new Property(null, "Changed", ValueType.PRIMITIVE, Timestamp.from(Instant.parse(cells[3]))));
        entity.setId(URI.create("Parts(" + cells[0] + ")"));
        return entity;
    }

    private static boolean passes(Entity row, Expression filter) {
        var test = (Binary) filter;
        if (test.getOperator() == BinaryOperatorKind.AND) {
            return passes(row, test.getLeftOperand()) && passes(row, test.getRightOperand());
        }
        var literal = ((Literal) test.getRightOperand()).getText();
        var bound = literal.contains("T") ? Timestamp.from(Instant.parse(literal)) : Integer.valueOf(literal);
        int order = value(row, test.getLeftOperand()).compareTo(bound);
        return switch (test.getOperator()) {
            case GT -> order > 0;
            case GE -> order >= 0;
            default -> throw new UnsupportedOperationException(test.getOperator().toString());
        };
    }

    @SuppressWarnings("unchecked")
    private static Comparable<Object> value(Entity row, Expression member) {
        var name = ((Member) member).getResourcePath().getUriResourceParts().getFirst().getSegmentValue();
        return (Comparable<Object>) row.getProperty(name).getValue();
    }

    @Override
    public CsdlEntityType getEntityType(FullQualifiedName name) {
        var properties = List.of(
            property("Id", EdmPrimitiveTypeKind.Int32),
            property("Name", EdmPrimitiveTypeKind.String),
            property("Price", EdmPrimitiveTypeKind.Decimal).setPrecision(20).setScale(2),
            property("Changed", EdmPrimitiveTypeKind.DateTimeOffset).setPrecision(3));
        var key = List.of(new CsdlPropertyRef().setName("Id"));
        return name.equals(PART) ? new CsdlEntityType().setName(PART.getName()).setKey(key).setProperties(properties) : null;
    }

    private static CsdlProperty property(String name, EdmPrimitiveTypeKind type) {
        return new CsdlProperty().setName(name).setType(type.getFullQualifiedName());
    }

    @Override
    public CsdlEntitySet getEntitySet(FullQualifiedName container, String name) {
        return name.equals("Parts") ? new CsdlEntitySet().setName(name).setType(PART) : null;
    }

    @Override
    public CsdlEntityContainer getEntityContainer() {
        return new CsdlEntityContainer().setName("Shop").setEntitySets(List.of(getEntitySet(null, "Parts")));
    }

    @Override
    public CsdlEntityContainerInfo getEntityContainerInfo(FullQualifiedName name) {
        return new CsdlEntityContainerInfo().setContainerName(new FullQualifiedName("shop", "Shop"));
    }

    @Override
    public List<CsdlSchema> getSchemas() {
        var types = List.of(getEntityType(PART));
        return List.of(new CsdlSchema().setNamespace("shop").setEntityTypes(types).setEntityContainer(getEntityContainer()));
    }
}

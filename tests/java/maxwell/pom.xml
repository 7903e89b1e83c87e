<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Maxwell. Its own Kafka client is too old for the broker. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakefeed</groupId>
  <artifactId>maxwell</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.zendesk</groupId>
      <artifactId>maxwell</artifactId>
      <version>1.22.6</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>4.4.0</version>
    </dependency>
  </dependencies>
</project>

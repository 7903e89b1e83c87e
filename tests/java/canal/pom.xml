<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Canal's server. Its own Kafka client is too old for the broker. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakefeed</groupId>
  <artifactId>canal</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.alibaba.otter</groupId>
      <artifactId>canal.deployer</artifactId>
      <version>1.1.4</version>
      <exclusions>
        <exclusion><groupId>com.alibaba.otter</groupId><artifactId>canal.prometheus</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>4.4.0</version>
    </dependency>
  </dependencies>
</project>

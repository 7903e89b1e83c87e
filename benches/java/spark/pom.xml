<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- The Spark Structured Streaming job. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakefeed</groupId>
  <artifactId>spark</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.13</artifactId>
      <version>4.3.0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql-kafka-0-10_2.13</artifactId>
      <version>4.3.0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-avro_2.13</artifactId>
      <version>4.3.0</version>
    </dependency>
  </dependencies>
</project>

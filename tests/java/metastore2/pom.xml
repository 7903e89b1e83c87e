<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- The metastore of Hive 2.3, with the libraries that Spark has chosen to run it on today's Java. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakefeed</groupId>
  <artifactId>metastore2</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-hive_2.13</artifactId>
      <version>4.3.0</version>
    </dependency>
  </dependencies>
</project>

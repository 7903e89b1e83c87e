<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Today's AvroAsTextInputFormat. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakefeed</groupId>
  <artifactId>avro_text</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.avro</groupId>
      <artifactId>avro-mapred</artifactId>
      <version>1.12.2</version>
    </dependency>
    <dependency>
      <groupId>org.apache.avro</groupId>
      <artifactId>avro</artifactId>
      <version>1.12.2</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client</artifactId>
      <version>3.5.0</version>
    </dependency>
  </dependencies>
</project>

<!-- The tests use IP addresses only, so no name server is ever asked. -->
<dnsservice>
  <autodiscover>false</autodiscover>
</dnsservice>

<?xml version="1.0"?>
<PhoronixTestSuite>
  <TestInformation>
    <Title>xdpbench</Title>
    <AppVersion>0.1.0</AppVersion>
    <Description>Small UDP packets per second between two pinned cores of this host, through the kernel's sockets or AF_XDP. It uses the xdpbench on PATH, and the veth path needs root.</Description>
    <ResultScale>Packets Per Second</ResultScale>
    <Proportion>HIB</Proportion>
    <TimesToRun>5</TimesToRun>
  </TestInformation>
  <TestProfile>
    <Version>1.0.0</Version>
    <SupportedPlatforms>Linux</SupportedPlatforms>
    <SoftwareType>Benchmark</SoftwareType>
    <TestType>Network</TestType>
    <License>Free</License>
    <Status>Unverified</Status>
    <Maintainer>The xdpbench contributors</Maintainer>
  </TestProfile>
  <TestSettings>
    <Default>
      <Arguments>loopback -t 5</Arguments>
    </Default>
    <Option>
      <DisplayName>Path</DisplayName>
      <Identifier>path</Identifier>
      <Menu>
        <Entry><Name>Loopback, send</Name><Value>--path lo --engine send</Value></Entry>
        <Entry><Name>Loopback, sendmmsg</Name><Value>--path lo --engine mmsg</Value></Entry>
        <Entry><Name>veth, UDP GSO</Name><Value>--path veth --engine gso</Value></Entry>
        <Entry><Name>veth, AF_XDP</Name><Value>--path veth --engine xdp-copy</Value></Entry>
      </Menu>
    </Option>
    <Option>
      <DisplayName>Payload Bytes</DisplayName>
      <Identifier>length</Identifier>
      <ArgumentPrefix>-l </ArgumentPrefix>
      <Menu>
        <Entry><Name>16</Name><Value>16</Value></Entry>
        <Entry><Name>1472</Name><Value>1472</Value></Entry>
      </Menu>
    </Option>
  </TestSettings>
</PhoronixTestSuite>

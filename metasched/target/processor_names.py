"""LLVM's processors, by the best described one whose instructions they all have.

llvmlite can neither list them nor give their features, so a test holds this table to LLVM.
"""

_BY_DESCRIBED = {
    "x86-64-v2": """
        atom-sse4-2 atom-sse4-2-movbe bdver1 bdver2 bdver3 btver2 core-avx-i core-2nd-gen-avx
        core-3rd-gen-avx core-aes-pclmulqdq core-i7-sse4-2 corei7 corei7-avx goldmont
        goldmont-plus ivybridge nehalem sandybridge silvermont slm tremont westmere x86-64-v2
    """,
    "x86-64-v3": """
        bdver4 broadwell core-avx2 core-4th-gen-avx core-4th-gen-avx-tsx core-5th-gen-avx
        core-5th-gen-avx-tsx haswell knl knm mic-avx512 skylake x86-64-v3 znver1 znver2 znver3
    """,
    "x86-64-v4": "cannonlake skx skylake-avx512 x86-64-v4",
    "alderlake": """
        alderlake arrowlake arrowlake-s clearwaterforest gracemont grandridge lunarlake
        meteorlake pantherlake raptorlake sierraforest wildcatlake
    """,
    "cascadelake": "cascadelake",
    "icelake-server": "icelake-client icelake-server rocketlake tigerlake",
    "sapphirerapids": """
        diamondrapids emeraldrapids graniterapids graniterapids-d novalake sapphirerapids
    """,
    "znver4": "cooperlake znver4",
    "znver5": "znver5",
    "neoverse-n1": """
        ampere1 ampere1a ampere1b apple-a13 apple-a14 apple-a15 apple-a16 apple-a17 apple-a18
        apple-a19 apple-m1 apple-m2 apple-m3 apple-m4 apple-m5 apple-s10 apple-s6 apple-s7
        apple-s8 apple-s9 cortex-a55 cortex-a65 cortex-a65ae cortex-a75 cortex-a76 cortex-a76ae
        cortex-a77 cortex-a78 cortex-a78ae cortex-a78c cortex-r82 cortex-r82ae cortex-x1
        cortex-x1c exynos-m4 exynos-m5 neoverse-e1 neoverse-n1 oryon-1 tsv110
    """,
    "neoverse-v1": """
        neoverse-512tvb neoverse-v1
    """,
    "neoverse-v2": """
        ampere1c c1-nano c1-premium c1-pro c1-ultra cobalt-100 cortex-a320 cortex-a510
        cortex-a520 cortex-a520ae cortex-a710 cortex-a715 cortex-a720 cortex-a720ae cortex-a725
        cortex-x2 cortex-x3 cortex-x4 cortex-x925 fujitsu-monaka gb10 grace neoverse-n2
        neoverse-n3 neoverse-v2 neoverse-v3 neoverse-v3ae olympus
    """,
    None: """
        amdfam10 athlon athlon-4 athlon-fx athlon-mp athlon-tbird athlon-xp athlon64
        athlon64-sse3 atom barcelona bonnell btver1 c3 c3-2 core2 core-2-duo-sse4-1
        core-2-duo-ssse3 geode i386 i486 i586 i686 k6 k6-2 k6-3 k8 k8-sse3 lakemont nocona
        opteron opteron-sse3 penryn pentium pentium-m pentium-mmx pentium2 pentium3 pentium3m
        pentium4 pentium4m pentium-4 pentium-4-sse3 pentium-ii pentium-iii
        pentium-iii-no-xmm-regs pentium-pro pentiumpro prescott winchip-c6 winchip2 x86-64 yonah
        a64fx apple-a10 apple-a11 apple-a12 apple-a7 apple-a8 apple-a9 apple-s4 apple-s5 carmel
        cortex-a34 cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 cyclone exynos-m3
        falkor kryo saphira thunderx thunderx2t99 thunderx3t110 thunderxt81 thunderxt83
        thunderxt88
    """,
}

# None stands for a processor that is too old for any.
SUITING: dict[str, str | None] = {
    name: described for described, names in _BY_DESCRIBED.items() for name in names.split()
}
